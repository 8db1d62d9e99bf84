"""The one scheduler of asynchronous MMAs: a dependence graph with a unit and a latency for each op, and its users."""
