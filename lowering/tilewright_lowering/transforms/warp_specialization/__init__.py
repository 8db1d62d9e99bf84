"""Warp specialisation: passes that share a kernel's work out among its warps."""
