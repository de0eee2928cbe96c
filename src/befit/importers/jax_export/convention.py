"""Undoing JAX's calling convention, in which `main` takes a platform index, tokens, and only the arguments it uses."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from befit.dialects import func
from befit.dialects.iree_input import STRUCTURE
from befit.dialects.stablehlo.attributes import TOKEN
from befit.dialects.stablehlo.branches import taken_branch
from befit.importers import stablehlo
from befit.importers.jax_export.record import Aval, Export, Tree
from befit.ir import (
    DYNAMIC,
    ArrayAttr,
    Builder,
    DenseElementsAttr,
    IntegerType,
    Module,
    Operation,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    Value,
)
from befit.ir.dtypes import dtype_of

_PLATFORM_INDEX = StringAttr("_platform_index")


def select_platform(module: Module, platform: int) -> None:
    """Make the platform index a constant, and keep of each `case` on it only the branch that runs."""
    dropped: dict[str, int] = {}
    for function in func.functions(module):
        attributes = func.argument_attributes(function)
        marks = [each.get("jax.global_constant") for each in attributes]
        if _PLATFORM_INDEX in marks and function.regions[0].blocks:
            position = dropped[func.name_of(function)] = marks.index(_PLATFORM_INDEX)
            body, index = function.body, function.body.arguments[position]
            value = DenseElementsAttr.of(np.array(platform, dtype_of(index.element)))
            builder = Builder(body, body.first, function.location)
            index.replace_uses(builder.create("stablehlo.constant", (), [value.type], {"value": value}).result)
            body.set_arguments(argument for argument in body.arguments if argument is not index)
            func.retype(function)
            func.set_argument_attributes(function, attributes[:position] + attributes[position + 1 :])
    for op in list(module.walk()) if dropped else ():
        if op.name == "func.call" and (callee := op.get("callee", SymbolRefAttr).root) in dropped:
            op.set_operands(op.operands[: dropped[callee]] + op.operands[dropped[callee] + 1 :])
        elif op.name == "stablehlo.case" and op.operands and (branch := _known_integer(op.operands[0])) is not None:
            op.replace(Builder.ahead_of(op).splice(taken_branch(op, branch)))


def _known_integer(value: Value, depth: int = 8) -> int | None:
    """The value of a scalar that JAX derives from the platform index."""
    op = value.producer
    if not op or not depth or not isinstance(value.type, TensorType) or value.shape:
        return None
    if not isinstance(value.element, IntegerType) or value.element.width < 32:
        return None
    if op.name == "stablehlo.constant":
        return int(op.get("value", DenseElementsAttr).array)
    match op.name, [_known_integer(operand, depth - 1) for operand in op.operands[:3]]:
        case "stablehlo.convert", [int(number)] if 0 <= number < 1 << 31:
            return number
        case "stablehlo.clamp", [int(low), int(number), int(high)]:
            return min(max(number, low), high)
    return None


def restore_signature(main: Operation, export: Export, name: str) -> None:
    """Give `main` one argument for each leaf of the original function, and no tokens."""
    body, tokens, kept = main.body, export.token_count, export.kept_arguments
    end = body.terminator
    if (
        len(body.arguments) != tokens + len(kept)
        or len(end.operands) != tokens + len(export.out_avals)
        or len(set(kept).intersection(range(len(export.in_avals)))) != len(kept)
    ):
        raise main.error("does not have the arguments and results that its export lists")
    builder = Builder(body, body.first, main.location)
    for token in body.arguments[:tokens]:
        token.replace_uses(builder.create("stablehlo.after_all", (), [TOKEN]).result)
    end.set_operands(end.operands[tokens:])
    used = dict(zip(kept, body.arguments[tokens:]))
    body.set_arguments([
        used.get(index) or body.add_argument(_type_of(aval, main)) for index, aval in enumerate(export.in_avals)
    ])  # fmt: skip
    func.retype(main)
    arguments, results = _Leaves(export.in_avals, main), _Leaves(export.out_avals, main)
    structure = {"a": arguments.signature(export.in_tree), "r": [results.record(export.out_tree, ())], "v": 1}
    if len(arguments.paths) != len(export.in_avals) or len(results.paths) != len(export.out_avals):
        raise main.error("has more arguments or results than its export's trees have leaves")
    stablehlo.export(main, name, arguments.paths, results.paths)
    main.attributes[STRUCTURE] = StringAttr(json.dumps(structure, separators=(",", ":")))


def _type_of(aval: Aval, main: Operation) -> TensorType:
    if aval.element is None:
        raise main.error("has an unused argument of a dtype that befit does not know")
    return TensorType(tuple(DYNAMIC if isinstance(dim, str) else dim for dim in aval.dims), aval.element)


def _step(key: Any) -> str:
    """In an index path an integer is a position, so every key is text."""
    return key if isinstance(key, str) else json.dumps(key)


class _Leaves:
    """Turns trees into `befit.structure` records, and notes the path of each leaf on the way."""

    def __init__(self, avals: list[Aval], main: Operation) -> None:
        self._avals = avals
        self._main = main
        self.paths: list[ArrayAttr] = []

    def signature(self, tree: Tree) -> list[Any]:
        match tree.children:
            case Tree("stuple", positional), Tree("sdict", named, tuple(keys)):
                records = [self.record(child, (index,)) for index, child in enumerate(positional)]
                return records + [["named", key, self.record(child, (key,))] for key, child in zip(keys, named)]
        raise self._main.error("has an export whose arguments are not a tuple and a dictionary")

    def record(self, tree: Tree, path: tuple[int | str, ...]) -> Any:
        if tree.kind == "none":
            return None
        if tree.kind == "leaf":
            return self._leaf(path)
        head = [part for part in (tree.kind, tree.name, tree.static) if part is not None]
        if tree.keys is None:
            return head + [self.record(child, (*path, index)) for index, child in enumerate(tree.children)]
        return head + [[key, self.record(child, (*path, _step(key)))] for key, child in zip(tree.keys, tree.children)]

    def _leaf(self, path: tuple[int | str, ...]) -> list[Any]:
        index = len(self.paths)
        if index == len(self._avals):
            raise self._main.error("has fewer arguments or results than its export's trees have leaves")
        self.paths.append(stablehlo.path(*path))
        aval, extras = self._avals[index], dict[str, Any]()
        if any(isinstance(dim, str) for dim in aval.dims):
            extras["dims"] = aval.dims
        if aval.key:
            extras["key"] = aval.key
        return ["leaf", index, extras] if extras else ["leaf", index]
