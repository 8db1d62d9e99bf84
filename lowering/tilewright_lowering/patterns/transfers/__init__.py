"""Copies between global and shared memory, and fills."""
