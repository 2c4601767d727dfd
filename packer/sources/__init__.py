"""Sources: each lists items and reads their bytes."""
