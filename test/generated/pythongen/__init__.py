"""Random Python in a kernel, and a stand-in for `tw` with which CPython runs the same text."""
