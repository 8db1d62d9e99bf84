"""Patterns for loads, stores and copies."""
