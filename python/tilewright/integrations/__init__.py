"""Tilewright inside other frameworks. Each is imported only by the modules that adapt it."""
