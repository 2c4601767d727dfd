"""Item to sample: decode, turn upright, resize, convert to sRGB and encode."""
