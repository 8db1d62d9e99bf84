"""Quantised weights as checkpoints lay them out, for experts and for dense layers."""
