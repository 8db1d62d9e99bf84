"""Stand-ins for other kernel libraries, under their names and signatures."""
