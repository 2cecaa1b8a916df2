from fieldwalk.cli.app import main

main()
