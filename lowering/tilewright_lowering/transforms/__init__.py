"""Passes from `tile` IR to `tile` IR, one a module."""
