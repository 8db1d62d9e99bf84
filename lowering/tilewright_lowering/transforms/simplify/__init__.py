"""Passes that bring IR into a canonical form."""
