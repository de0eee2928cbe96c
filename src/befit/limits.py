"""Every limit on size and nesting. Input past one of them is refused with a `befit.Error`."""

REGION_DEPTH = 100
"""Regions inside regions."""

STRUCTURE_DEPTH = 100
"""Lists, tuples and dictionaries inside one another, in a function's arguments or results."""

SEQUENCE_GAPS = 10_000
"""Positions of a function's argument or result sequences that no index path fills."""

BEF_ATTRIBUTE_DEPTH = 100
"""Arrays inside arrays, in an attribute of a BEF kernel."""

BEF_RANK = 64
"""Dimensions of a tensor that is an attribute of a BEF kernel."""

BEF_LOCATION_PARTS = 100_000
"""Positions, names and call sites in the location of one BEF kernel, counting every repeat."""

CALL_DEPTH = 4_000_000
"""Unfinished calls and regions inside one another, while a BEF program runs."""
