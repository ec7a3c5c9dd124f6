"""Synthetic registries, and sweeps of simulated studies."""
