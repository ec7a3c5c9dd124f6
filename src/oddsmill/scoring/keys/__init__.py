"""The column that names each record: find the keys that are blank or repeated."""
