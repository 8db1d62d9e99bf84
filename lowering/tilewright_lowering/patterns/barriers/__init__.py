"""Patterns for barriers, fences, waits and rings."""
