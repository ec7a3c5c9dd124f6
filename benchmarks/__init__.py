"""Benchmarks. See `scripts/benchmark --help`."""
