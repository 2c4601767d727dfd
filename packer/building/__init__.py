"""Source to pack: plan the shards, write them in parallel, then publish the index and the header."""
