"""Software pipelining."""
