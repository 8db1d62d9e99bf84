"""What is known of scalars: their ranges, their factors, and who agrees on them."""
