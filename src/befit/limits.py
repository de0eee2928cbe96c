"""Every limit on size and nesting. Input past one of them is refused with a `befit.Error`."""

REGION_DEPTH = 100
"""Regions inside regions."""
