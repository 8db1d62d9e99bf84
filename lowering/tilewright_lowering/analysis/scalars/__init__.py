"""What is known of scalars: their ranges and their factors."""
