"""From a call in Python to a launch."""
