"""Turns StableHLO's own tests into programs that take their inputs as arguments and return what the tests check."""

import dataclasses
import re

from befit import reference
from befit.dialects import func
from befit.formats import text
from befit.ir import Builder, Module, StringAttr, SymbolRefAttr
from befit.ir.verifier import verify
from tests.support.check_dialect import registry

# What StableHLO's interpreter allows for a check that is written as a custom call, and for one that is an op.
_CUSTOM_CALL_TOLERANCES = {"eq": 0, "close": 3, "almost_eq": 1e-3}
_OP_TOLERANCES = {"eq": 0, "close": 1, "almost_eq": 1e-4}

# From this operand on, an op takes sizes. They are part of the program, not inputs.
_FIRST_SIZE = {
    "dynamic_broadcast_in_dim": 1, "dynamic_conv": 2, "dynamic_gather": 2, "dynamic_iota": 0, "dynamic_pad": 2,
    "dynamic_reshape": 1,
}  # fmt: skip


@dataclasses.dataclass
class Check:
    kind: str
    tolerance: float
    expected: object


@dataclasses.dataclass
class Case:
    """`module` has a public `main`, with one result for each check."""

    name: str
    module: Module
    arguments: list
    checks: list[Check]


def read_cases(path):
    """A file of `testdata` is one case. One of `interpret` has a case in each function that nothing calls."""
    dialects, source = registry(), path.read_text()
    for number, chunk in enumerate(re.split(r"(?m)^// -----$", source)):
        if re.search(r"(?m)^[^/\n]*\binterpreter\.", chunk):
            continue
        module = text.parse(chunk, path.name, dialects)
        verify(module, dialects)
        called = {x.root for op in module.walk() for x in op.attributes.values() if isinstance(x, SymbolRefAttr)}
        for function in func.functions(module):
            if (name := func.name_of(function)) not in called and not function.body.arguments:
                label = path.stem if path.parent.name == "testdata" else f"{path.stem}/{number}/{name}"
                yield _case(f"{path.parent.name}/{label}", module.clone(), name, path.parent.name == "testdata")


def _case(label, module, name, has_input_function):
    for function in func.functions(module):
        function.attributes["sym_visibility"] = StringAttr("private")
    main = next(function for function in func.functions(module) if func.name_of(function) == name)
    main.attributes = {"sym_name": StringAttr("main"), "function_type": main.attributes["function_type"]}

    def value_of(value):
        source = value.producer
        if source.name == "func.call":
            return reference.run(module, source.attributes["callee"].root, [])[value.index]
        return reference.evaluate(source, [value_of(operand) for operand in source.operands])[value.index]

    checks, checked = [], []
    for op in main.body:
        if (target := op.string("call_target_name", op.name)).startswith("check."):
            kind = target.removeprefix("check.expect_").removesuffix("_const")
            given = op.attributes.get("tolerance", op.attributes.get("max_ulp_difference"))
            default = (_OP_TOLERANCES if target == op.name else _CUSTOM_CALL_TOLERANCES)[kind]
            expected = op.attributes["value"].array if "value" in op.attributes else value_of(op.operands[1])
            checks.append(Check(kind, given.value if given else default, expected))
            checked.append(op.operands[0])
            op.erase()
    main.body.terminator.erase()
    func.return_(Builder(main.body), checked)

    arguments = []
    for op in main.body:
        is_data = op.name == "func.call" and op.attributes["callee"].root in ("inputs", "expected")
        if is_data or (op.name == "stablehlo.constant" and _is_input(op.result, has_input_function)):
            for result in op.results:
                if result.users:
                    arguments.append(value_of(result))
                    result.replace_uses(main.body.add_argument(result.type))
            op.erase()
    func.retype(main)
    return Case(label, module, arguments, checks)


def _is_input(constant, has_input_function):
    """Where a function gives the inputs, the constants belong to the program, save the indices that it reads at."""
    for user in constant.users:
        name, position = user.name.removeprefix("stablehlo."), user.operands.index(constant)
        if position >= _FIRST_SIZE.get(name, len(user.operands)):
            return False
        if has_input_function and (name not in ("gather", "scatter") or position != 1):
            return False
    return True
