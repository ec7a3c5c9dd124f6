"""The `score` verb, and scaling of arrays."""
