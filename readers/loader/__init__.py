"""`Loader`: order, decode, augment, transfer and cache."""
