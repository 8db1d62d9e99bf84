"""What a kernel's IR asks of the budget in `tilewright_dialect.resources`."""
