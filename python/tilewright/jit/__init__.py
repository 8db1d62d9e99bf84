"""`@tw.kernel`: compiles each variant when it is first called."""
