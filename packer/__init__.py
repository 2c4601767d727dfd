"""Makes and inspects packs. Nothing here imports torch."""
