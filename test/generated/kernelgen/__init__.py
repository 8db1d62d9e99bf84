"""Random kernels, and a NumPy model of the language to compare them with."""
