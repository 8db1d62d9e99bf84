"""Which memory an op touches, and how."""
