"""Passes that turn dots into MMA instructions."""
