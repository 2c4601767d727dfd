"""Measures loader settings on this machine. The trials need torch, so they run in readers.trials."""
