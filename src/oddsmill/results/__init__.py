"""Publish a result folder whole, and read it back."""
