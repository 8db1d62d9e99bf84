"""`@tw.autotune`: finds and remembers the best configuration for each problem."""
