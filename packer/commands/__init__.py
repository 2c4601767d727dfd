"""One file for each command, with its summary. They import NumPy only when they run, so that --help is quick."""
