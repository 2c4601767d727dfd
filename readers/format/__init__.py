"""The on-disk format, shared by writer and reader (docs/format.md). Nothing here imports torch."""
