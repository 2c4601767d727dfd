"""Duplicates, leaks and other faults of a dataset that no checksum shows."""
