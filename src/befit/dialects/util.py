"""IREE's `util` dialect: globals, functions and byte buffers, in the spellings of both 2022 and today."""

from befit.ir import Dialect, OpDefinition, Trait

DIALECT = Dialect(
    "util",
    [
        OpDefinition(
            "util.global", attributes="sym_name type sym_visibility? is_mutable? initial_value? inlining_policy?"
        ),
        OpDefinition("util.global.load", "", "result", "global is_immutable?"),
        OpDefinition("util.global.store", "value", "", "global"),
        OpDefinition("util.global.address", "", "result", "global is_immutable?", traits=Trait.PURE),
        OpDefinition("util.global.load.indirect", "global", "result", "is_immutable?"),
        OpDefinition("util.global.store.indirect", "value global"),
        OpDefinition(
            "util.initializer", attributes="function_type arg_attrs? res_attrs?", regions="body", traits=Trait.ISOLATED
        ),
        OpDefinition("util.initializer.return", traits=Trait.PURE | Trait.TERMINATOR),
        OpDefinition(
            "util.func",
            attributes="sym_name function_type tied_operands? sym_visibility? arg_attrs? res_attrs? inlining_policy?",
            regions="body",
            traits=Trait.ISOLATED,
        ),
        OpDefinition("util.call", "arguments*", "results*", "callee tied_operands? arg_attrs? res_attrs?"),
        OpDefinition("util.return", "values*", traits=Trait.PURE | Trait.TERMINATOR),
        OpDefinition("util.do_not_optimize", "values*", "results*"),
        OpDefinition("util.optimization_barrier", "values*", "results*"),
        OpDefinition("util.buffer.size", "buffer", "result", traits=Trait.PURE),
        OpDefinition("util.buffer.subspan", "source size offset length", "result", traits=Trait.PURE),
    ],
)
