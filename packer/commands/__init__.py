"""Each command's options and exit codes. Heavy imports wait until a command runs, so that --help is instant."""
