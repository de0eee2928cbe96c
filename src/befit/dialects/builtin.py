"""MLIR's builtin operations."""

from befit.ir import Dialect, OpDefinition, Trait

DIALECT = Dialect(
    "builtin",
    [
        OpDefinition(
            "builtin.module",
            attributes="sym_name? sym_visibility?",
            regions="body",
            traits=Trait.ISOLATED | Trait.SYMBOL_TABLE,
        ),
        OpDefinition("builtin.unrealized_conversion_cast", "inputs*", "outputs*", traits=Trait.PURE),
    ],
)
