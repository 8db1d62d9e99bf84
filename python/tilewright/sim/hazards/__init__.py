"""Decides which accesses are ordered: vector clocks inside a cluster, releases between clusters."""
