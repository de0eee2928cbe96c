"""Every limit on size and nesting. Input past one of them is refused with a `befit.Error`."""

# Any model

RANK = 64
"""Dimensions of a tensor, as in NumPy."""

LEAVES = 50_000
"""Arrays that one function takes and gives."""

STRUCTURE_DEPTH = 100
"""Lists, tuples and dictionaries inside one another, in a function's arguments or results."""

SEQUENCE_GAPS = 10_000
"""Positions of a function's argument or result sequences that no index path fills."""

REGION_DEPTH = 100
"""Regions inside regions."""

DYNAMIC_CALL_DEPTH = 100
"""Calls and regions around a call of a function with dynamic shapes."""

INLINED_OPS = 5_000_000
"""Operations that inlining may add to a module."""

THREADS = 256
"""Threads that work on one call."""

# SavedModels

GRAPH_NODES = 500_000
"""Nodes of one TensorFlow function, once its calls are inlined and its loops of changing shape unrolled."""

GRAPH_CALL_DEPTH = 50
"""Functions of a SavedModel that call one another, branches and loop bodies included."""

GRAPH_NODE_OUTPUTS = 1 << 16
"""Outputs of one node of a SavedModel."""

UNROLLED_ITERATIONS = 1024
"""Iterations of a TensorFlow loop that has to be unrolled, because its shapes change."""

GRAPH_IMPLIED_ELEMENTS = 1 << 28
"""Elements that a constant of a SavedModel leaves out at its end, when it is not one value throughout."""

# MLIR text

TEXT_DEPTH = 64
"""Types and attributes inside one another, in text. Locations may nest to any depth."""

ALIAS_EXPANSION = 1 << 24
"""Characters that the aliases used in the definition of one alias stand for."""

AFFINE_TERMS = 100
"""Operands, negations and parentheses in one affine expression."""

NUMBER_DIGITS = 4000
"""Characters in one number."""

ELEMENT_BITS = 1024
"""The width of an element in a listed `dense` or `array` literal."""

# MLIR bytecode and VHLO

BYTECODE_ENTRY_DEPTH = 64
"""Attributes and types inside one another, in bytecode. Chains of locations may be of any length."""

BYTECODE_EXPANSION = 1 << 24
"""The items in one attribute or type of bytecode, counting a shared item each time that it appears."""

DIMENSION_LIST = 1024
"""The integers in an attribute of a VHLO op that lists dimensions, sizes or strides."""

AFFINE_VARIABLES = 1024
"""The dimensions, or the symbols, of an affine map or an integer set in bytecode."""

SEGMENTS = 1 << 16
"""Groups of operands in an op of an old file, which may give all their sizes as one number."""

SHARDING_TEXT = 1 << 20
"""The characters that spell one sharding annotation."""

RESOURCE_ALIGNMENT = 1 << 21
"""The alignment, in bytes, of a resource that is written as bytecode."""

# BEF programs

CALL_DEPTH = 4_000_000
"""Unfinished calls and regions inside one another, while a BEF program runs."""

BEF_ATTRIBUTE_DEPTH = 100
"""Arrays inside arrays, in an attribute of a BEF kernel."""

BEF_NESTED_ELEMENTS = 10_000_000
"""Elements of the arrays inside one array attribute of a BEF kernel, counting every repeat."""

BEF_LOCATION_PARTS = 100_000
"""Positions, names and call sites in the location of one BEF kernel, counting every repeat."""

# Caches

SHAPES_IN_MEMORY = 128
"""Specialisations that one program keeps linked. The least recently used goes first; nothing is refused."""

CACHE_BYTES = 1 << 30
"""Compiled code kept on disk. The least recently used goes first; nothing is refused."""
