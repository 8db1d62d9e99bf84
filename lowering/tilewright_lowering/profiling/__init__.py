"""Probes for `tw.profile`: where they go, and what they record."""
