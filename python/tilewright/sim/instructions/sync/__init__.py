"""Barriers, fences and the other instructions that order threads."""
