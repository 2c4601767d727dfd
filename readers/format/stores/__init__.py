"""All opening, mapping, fetching and prefetching of a pack's files."""
