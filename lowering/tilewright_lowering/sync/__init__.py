"""Synchronisation: a model of what is pending in each role, a pass that places it, and a pass that proves it."""
