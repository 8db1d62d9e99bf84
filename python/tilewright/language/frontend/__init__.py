"""An interpreter of a kernel's syntax tree, which builds tile IR."""
