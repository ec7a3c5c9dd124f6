"""Kernels that read Parquet pages, written from the Apache Parquet format specification.

They trust nothing in a file: each length, offset and index is checked before it is used.
"""
