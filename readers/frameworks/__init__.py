"""Lets training frameworks that make their own loaders use `Loader`."""
