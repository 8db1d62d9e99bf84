"""Passes that choose how data moves and where it lies."""
