"""Compiled loops: arrays in, arrays out. Each is serial and releases the interpreter lock."""
