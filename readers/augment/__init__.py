"""Runs a transform as compiled kernels: plan its ops, draw their parameters, then run the primitives."""
