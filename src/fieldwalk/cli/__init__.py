"""The `fieldwalk` command: arguments, progress and exit codes. Heavy imports wait until a command runs."""
