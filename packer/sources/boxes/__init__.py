"""The sources that have boxes: one file for each format."""
