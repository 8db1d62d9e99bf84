"""Fence placement: puts in each barrier, fence and wait that the model calls for."""
