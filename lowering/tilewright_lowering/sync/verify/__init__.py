"""Proves the synchronisation in the IR, whoever placed it."""
