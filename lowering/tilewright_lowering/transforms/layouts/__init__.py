"""Passes that choose layouts and convert between them."""
