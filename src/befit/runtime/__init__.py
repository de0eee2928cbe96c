"""Loads and runs a BEF file. It imports nothing of the compiler."""
