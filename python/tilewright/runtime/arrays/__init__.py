"""Arguments from NumPy, torch, CuPy and JAX."""
