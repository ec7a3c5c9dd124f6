"""Logistic regression on labelled records, for `fit` and for the refits of `simulate sweep`."""
