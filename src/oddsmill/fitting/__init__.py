"""Fit logistic models to a store, cross-validate them, and update those fitted elsewhere."""
