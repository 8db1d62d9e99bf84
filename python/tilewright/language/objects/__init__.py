"""Python's variables and objects as the front end sees them."""
