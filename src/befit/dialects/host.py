"""The kernels of a compiled model's host program. `runtime/plan.py` gives them their meaning."""

from befit.ir import Dialect, OpDefinition, Trait

DIALECT = Dialect(
    "befit",
    [
        OpDefinition("befit.list.get", "list", "item", "index", traits=Trait.PURE),
        # `positions` has one for each item. The slots between them hold None.
        OpDefinition("befit.list.make", "items*", "list", "positions", traits=Trait.PURE),
        OpDefinition("befit.variable.load", "", "value", "name"),
        OpDefinition("befit.variable.store", "value", "", "name"),
        # Where sizes depend on data. `call` runs a stage, or the host function of all the stages. `size` gives an
        # empty array. Its number of rows is the size of `source` along `axis`, or else the number that `source` holds,
        # or else the call's size `name`.
        OpDefinition("befit.call", "arguments*", "results*", "name"),
        OpDefinition("befit.size", "source?", "size", "name axis?", traits=Trait.PURE),
        OpDefinition("befit.scalar", "array", "number", traits=Trait.PURE),
        # Runs an entry point of a `tfrt.compiled` module. Where a function has several launches, all but the last have
        # the `offsets` of their own arena and of each result in the arena of the last, and give a chain as well.
        # An open size stands as text.
        OpDefinition("befit.launch", "arguments*", "results*", "arena_size entry has_loops offsets?"),
    ],
)
