"""The graphs of TensorFlow, ONNX and PyTorch, as their readers hand them to the compiler.

A node of the op `X` is a `tf.X`, an `onnx.X` or an `aten.X` in generic form, with its name or its line of Python as its
location. Values have no types yet. Tensor constants are `stablehlo.constant`s, so that the rest of the compiler knows
them for weights. A subgraph is a function that an attribute names, and takes what it captures as its last arguments.

Files keep graphs whose sizes are open, so what an op means here never changes.
"""

from collections.abc import Iterator, Mapping

from befit.ir import ArrayAttr, Attribute, DialectType, Operation, SymbolRefAttr

MARKS = {dialect: f"{dialect}.graph" for dialect in ("tf", "onnx", "aten")}
"""On a function whose body is a graph."""

REFUSED = "befit.refused"
"""On a module: for each exported name that could not be compiled, the reason."""

VALUE = DialectType("graph", "value")
"""A tensor, a list, a variable or a Python value: lowering finds out which."""


def dialect_of(function: Operation) -> str | None:
    return next((dialect for dialect, mark in MARKS.items() if mark in function.attributes), None)


def callees(attributes: Mapping[str, Attribute]) -> Iterator[SymbolRefAttr]:
    """The functions that a node calls, branches to or loops over."""
    for attribute in attributes.values():
        for item in attribute.values if isinstance(attribute, ArrayAttr) else (attribute,):
            if isinstance(item, SymbolRefAttr):
                yield item
