"""Instructions that only read and write registers."""
