"""The results of commands, as lines for people and as data for `--json`."""
