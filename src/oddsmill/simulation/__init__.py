"""Synthetic records, and the demo that scores them."""
