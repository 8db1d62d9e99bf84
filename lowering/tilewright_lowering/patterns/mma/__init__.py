"""Patterns for the matrix instructions."""
