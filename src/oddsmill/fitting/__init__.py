"""Fit logistic models, select and cross-validate them, and import those fitted elsewhere."""
