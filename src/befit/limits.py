"""Every limit on size and nesting. Input past one of them is refused with a `befit.Error`."""

REGION_DEPTH = 100
"""Regions inside regions."""

STRUCTURE_DEPTH = 100
"""Lists, tuples and dictionaries inside one another, in a function's arguments or results."""

SEQUENCE_GAPS = 10_000
"""Positions of a function's argument or result sequences that no index path fills."""
