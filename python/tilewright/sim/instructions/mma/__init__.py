"""Tensor core instructions, and tensor memory."""
