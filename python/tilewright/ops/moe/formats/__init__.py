"""The formats of the experts' weights: how each is checked, and how four-bit ones are unpacked."""
