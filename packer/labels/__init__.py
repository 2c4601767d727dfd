"""A source's columns to a pack's label fields."""
