"""What passes build and edit IR with."""
