"""Patterns for loads, stores and atomics."""
