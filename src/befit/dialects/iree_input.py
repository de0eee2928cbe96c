"""The lists and buffers that cross a program's boundary, and the attributes that say how they nest."""

from befit.ir import Dialect, DialectType, OpDefinition, Trait

BUFFER_VIEW = DialectType("iree_input", "buffer_view")
LIST = DialectType("iree_input", "list<!iree_input.variant>")

EXPORTED_NAMES = "tf_saved_model.exported_names"
"""On a function: the names under which callers reach it."""
INDEX_PATH = "tf_saved_model.index_path"
"""On an argument or result: the positions and keys that lead to it."""
STRUCTURE = "befit.structure"
"""On a function whose source knows more than paths can tell: a record whose leaves are `["leaf", index, extras?]`."""
VARIABLE = "befit.variable"
"""On an argument or result, instead of a path: the global that it is read from or written to."""
ABI = "iree.abi"
"""On a wrapper: the JSON record of its arguments and results."""

DIALECT = Dialect(
    "iree_input",
    [
        OpDefinition("iree_input.list.create", "capacity?", "list"),
        OpDefinition("iree_input.list.resize", "list size"),
        OpDefinition("iree_input.list.get", "list index", "result"),
        OpDefinition("iree_input.list.set", "list index value"),
        OpDefinition("iree_input.cast.buffer_view_to_tensor", "source", "target", traits=Trait.PURE),
        OpDefinition("iree_input.cast.tensor_to_buffer_view", "source", "target", traits=Trait.PURE),
    ],
)
