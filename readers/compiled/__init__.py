"""What the Numba kernels are written with. Nothing here imports torch."""
