"""The disk cache and saved kernels."""
