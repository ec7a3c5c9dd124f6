"""Labelled records: what each column means, and passes over a store that account for every row."""
