"""Comparing native code with the reference interpreter, and finding where they part."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from befit import reference
from befit.api import programs
from befit.api.check.kernels import NativeKernel
from befit.compiler.abi import exported_functions, leaf_indices, structure_of
from befit.compiler.builds import Options, module_after
from befit.compiler.pipeline import fix_shapes
from befit.compiler.scopes import declared_record, select_exports
from befit.dialects import flow, func, graph
from befit.dialects.iree_input import VARIABLE
from befit.formats.model.layout import Scope
from befit.ir import DenseElementsAttr, Module, Operation, SymbolRefAttr
from befit.ir.dtypes import Array, float_info
from befit.ir.symbols import Symbols
from befit.reference.numbers import kind, widen
from befit.runtime.program import Program
from befit.runtime.signature import Signature
from befit.sizes import Facts, until_settled

_RUNS_COMPARED = 16
"""How often one dispatch is compared, if a loop repeats it."""


@dataclass(frozen=True)
class Difference:
    error: float
    """The largest difference as a share of the largest finite magnitude. Infinite if no rounding can explain it."""
    tolerance: float
    worst: str

    @property
    def is_tolerable(self) -> bool:
        return self.error <= self.tolerance


def difference(actual: Array, expected: Array, tolerance: float | None) -> Difference:
    """By default, floats must agree in half of their digits. All else must be equal."""
    x, y = widen(actual), widen(expected)
    is_float = kind(actual.dtype) in ("float", "complex")
    if tolerance is None:
        tolerance = float(float_info(actual.dtype).eps) ** 0.5 if is_float else 0
    with np.errstate(all="ignore"):
        errors = np.abs(x - y) / np.abs(y[np.isfinite(y)]).max(initial=0) if is_float else np.inf
        errors = np.where((x == y) | ((x != x) & (y != y)), 0, np.where(np.isnan(errors), np.inf, errors))
    if not errors.any():
        return Difference(0, tolerance, "")
    at = np.unravel_index(errors.argmax(), errors.shape)
    return Difference(float(errors[at]), tolerance, f"at {list(map(int, at))}, {actual[at]} for {expected[at]}")


def signatures_of(model: Module) -> dict[str, Signature]:
    return {name: Signature(name, declared_record(function)) for name, function in exported_functions(model).items()}


class Standalone:
    """One function of an imported model, with one set of inputs. Its variables, as the model has them, are inputs too.

    `fixed` has the inputs' shapes, and `general` those of the model.
    """

    def __init__(self, model: Module, signature: Signature, arrays: Sequence[Array]) -> None:
        scope = Scope(signature.name, signature.key(arrays))

        def fixed(facts: Facts) -> Module:
            facts.is_learning, self.facts = True, facts
            with facts.in_force():
                fix_shapes(module := model.clone(), scope)
            return module

        self.fixed, self.general = until_settled(fixed), model.clone()
        select_exports(self.general, scope)
        function = exported_functions(self.fixed)[signature.name]
        taken, given = func.argument_attributes(function), func.result_attributes(function)
        structure = structure_of(function)
        by_index = dict(zip((index for tree in structure.arguments for index in leaf_indices(tree)), arrays))
        self.arguments = [by_index[at] if at in by_index else self._variable(x) for at, x in enumerate(taken)]
        paths = ("/".join(map(str, path)) for path in signature.results)
        names = dict(zip(leaf_indices(structure.result), (f"results/{path}" for path in paths)))
        self.names = [names.get(at) or f"variable {_variable_name(x).root}" for at, x in enumerate(given)]

        # With nothing but its types, the function takes and gives its arrays as the reference interpreter does.
        for each in function, exported_functions(self.general)[signature.name]:
            kept = ("function_type", "sym_name", *graph.MARKS.values())
            each.attributes = {name: each.attributes[name] for name in kept if name in each.attributes}
        self.symbol = func.name_of(function)

    def run(self, program: Program, *more: Any) -> Sequence[Array]:
        results = program.default(*self.arguments, *more)
        return results if isinstance(results, tuple) else [results] * len(self.names)

    def _variable(self, attributes: dict[str, Any]) -> Array:
        variable = Symbols(self.fixed).find(_variable_name(attributes))
        assert variable
        return variable.get("initial_value", DenseElementsAttr).array


class Comparison(Standalone):
    def __init__(self, model: Module, signature: Signature, arrays: Sequence[Array], tolerance: float | None) -> None:
        super().__init__(model, signature, arrays)
        self._tolerance, native = tolerance, self.run(programs.compile(self.general))
        self._expected = reference.run(self.fixed, self.symbol, self.arguments)
        self.differences = self._compare(native)

    def _compare(self, results: Sequence[Array]) -> list[Difference]:
        return [difference(np.asarray(x), y, self._tolerance) for x, y in zip(results, self._expected, strict=True)]

    def diagnosis(self) -> str:
        """Interprets the program as it was cut into dispatches, and runs each natively on the same operands."""
        if self.facts.found:
            return "Its sizes depend on data, so its dispatches are not compared one by one."
        lowered = module_after("schedule", self.fixed, Options())
        (entry,) = (function for function in func.functions(lowered) if flow.ENTRY in function.attributes)
        native, runs = functools.cache(NativeKernel), collections.Counter[Operation]()

        def compare(dispatch: Operation, kernel: Operation, operands: list[Array], expected: list[Array]) -> None:
            runs[dispatch] += 1
            actual = native(kernel)(operands) if runs[dispatch] <= _RUNS_COMPARED else []
            for result, x, y in zip(dispatch.results, actual, expected):
                if result.users and not (found := difference(x, y, self._tolerance)).is_tolerable:
                    raise _Found(f"{_describe(dispatch, kernel)}\nIts result {result.index} has, {found.worst}.")

        try:
            results = reference.run(lowered, func.name_of(entry), self.arguments, compare)
        except _Found as found:
            return str(found)
        if all(each.is_tolerable for each in self._compare(results)):
            return "Every dispatch agrees by itself: either rounding builds up, or the fault lies between dispatches."
        return "Every dispatch agrees by itself, but the simplified program differs even when it is interpreted."


class _Found(Exception):
    pass


def _describe(dispatch: Operation, kernel: Operation) -> str:
    ops = [op for op in kernel.walk() if op.results and op.name != "stablehlo.constant"]
    names = dict.fromkeys(op.string("call_target_name", op.name.partition(".")[2]) for op in ops)
    place = next((f", from {op.location}" for op in (dispatch, *ops) if op.location.source()), "")
    return f"The first dispatch that differs is @{func.name_of(kernel)} ({', '.join(names)}){place}."


def _variable_name(attributes: dict[str, Any]) -> SymbolRefAttr:
    name = attributes[VARIABLE]
    assert isinstance(name, SymbolRefAttr)
    return name
