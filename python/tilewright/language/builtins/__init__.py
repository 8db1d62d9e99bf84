"""The functions of `tw` that kernels call."""
