"""Spreads reductions, scans and sorts of several tiles over the warps that hold them."""
