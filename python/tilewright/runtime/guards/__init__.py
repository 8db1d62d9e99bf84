"""Tells when Python no longer holds what a kernel was compiled from."""
