"""The simulated GPU: its memories, the state of running threads, and their scheduler."""
