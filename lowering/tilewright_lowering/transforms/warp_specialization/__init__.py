"""Passes that share a kernel's work out among its warps."""
