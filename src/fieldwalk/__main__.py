from fieldwalk.cli.app import main

if __name__ == "__main__":  # Dask's workers import this module.
    main()
