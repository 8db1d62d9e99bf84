"""The model of hazards, which inference and the verifier share."""
