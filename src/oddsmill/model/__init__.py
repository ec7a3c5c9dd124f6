"""A logistic model, its terms, its file, and the arithmetic of odds."""
