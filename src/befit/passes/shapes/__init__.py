"""Specialises a function with dynamic shapes: every dimension becomes a number, or an expression in named sizes.

One pass in program order gives each value its static type. Beside the types it tracks the small tensors that follow
from shapes alone, since those are the sizes that dynamic ops take. Each callee is copied for what it is given.
"""

from collections.abc import Sequence

from befit import limits, reference
from befit.dialects import func
from befit.dialects.common import is_static, types_of
from befit.dialects.iree_input import ABI
from befit.dialects.stablehlo.branches import taken_branch
from befit.dialects.stablehlo.builder import Hlo
from befit.dialects.stablehlo.inference import RULES, infer_types
from befit.dialects.stablehlo.inference.constraints import compatible, listing
from befit.errors import Error
from befit.ir import DYNAMIC, Block, Operation, StringAttr, SymbolRefAttr, TensorType, Type, UnrankedTensorType, Value
from befit.ir.dtypes import Array
from befit.ir.symbols import symbols_of, unused_name
from befit.passes.shapes import dynamic_ops, varying
from befit.passes.shapes.tracking import Tracker
from befit.sizes import NeedsNumber, current_facts

_CALLEE = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def specialize(module: Operation, function: Operation, argument_types: Sequence[Type]) -> None:
    """Make `function` and all that it calls static. A shape assertion that fails is raised as a `befit.Error`."""
    declared = func.type_of(function).inputs
    if len(declared) != len(argument_types) or not all(map(compatible, declared, argument_types)):
        raise Error(f"@{func.name_of(function)} takes {listing(declared)}, got {listing(argument_types)}")
    dynamic = _dynamic_functions(module)
    if func.name_of(function) in dynamic:
        _Refinement(module, dynamic).enter(function, argument_types)


def _callee_name(op: Operation) -> str:
    return op.get(_CALLEE[op.name], SymbolRefAttr).root


def _dynamic_functions(module: Operation) -> set[str]:
    """Those with a dynamic type or op, and those that call them."""
    callers: dict[str, set[str]] = {}
    pending = []
    for function in func.functions(module):
        name, types = func.name_of(function), set(func.type_of(function).inputs)
        for op in function.walk():
            types.update([result.type for result in op.results])
            if op.name in _CALLEE:
                callers.setdefault(_callee_name(op), set()).add(name)
            elif dynamic_ops.name_of(op) in dynamic_ops.RULES:
                pending.append(name)
        if not all(map(is_static, types)):
            pending.append(name)
    dynamic: set[str] = set()
    while pending:
        if (name := pending.pop()) not in dynamic:
            dynamic.add(name)
            pending += callers.get(name, ())
    return dynamic


class _Refinement:
    def __init__(self, module: Operation, dynamic: set[str]) -> None:
        self._module, self._dynamic = module, dynamic
        self._functions = symbols_of(module)
        self._copies: dict[object, Operation] = {}
        self._known = Tracker()
        self._is_plain: dict[str, bool] = {}
        self._depth = 0

    def enter(self, function: Operation, types: Sequence[Type]) -> None:
        name = func.name_of(function)
        others = [other for other in func.functions(self._module) if ABI not in other.attributes]
        if calls := [op for other in others for op in other.walk() if op.name in _CALLEE and _callee_name(op) == name]:
            general = func.name_of(self._copy(function))  # its callers may bring other shapes
            self._dynamic.add(general)
            for call in calls:
                call.attributes[_CALLEE[call.name]] = SymbolRefAttr(general)
        self._block(function.body, types)
        func.retype(function)
        for value in reversed(self._known):  # most of them served only to work out sizes
            if (op := value.producer) and op.parent and op.is_unused and self._only_computes(op):
                op.erase()

    def _only_computes(self, op: Operation) -> bool:
        if op.name != "func.call":
            return op.name in ("flow.size", "func.return") or reference.can_evaluate(op)
        if (name := _callee_name(op)) not in self._is_plain:
            self._is_plain[name] = all(map(self._only_computes, self._functions[name].body))
        return self._is_plain[name]

    def _copy(self, function: Operation) -> Operation:
        copy, name = function.clone(), unused_name(f"{func.name_of(function)}_{len(self._functions)}", self._functions)
        copy.attributes = {"sym_name": StringAttr(name), "sym_visibility": StringAttr("private")}
        copy.attributes["function_type"] = function.attributes["function_type"]
        self._functions[name] = self._module.body.append(copy)
        return copy

    def _block(self, block: Block, types: Sequence[Type]) -> None:
        self._depth += 1
        for argument, type in zip(block.arguments, types, strict=True):
            argument.type = type
        op = block.first
        while op and op is not block.last:
            previous = op.previous
            try:
                if (replacement := self._replacement(op)) is None:
                    self._refine(op)
            except NeedsNumber as error:
                raise error.at(dynamic_ops.name_of(op).lstrip("@"), op.location) from None
            if replacement is None:
                op = op.next
            else:
                op.replace(replacement)
                op = previous.next if previous else block.first
        self._depth -= 1

    def _replacement(self, op: Operation) -> Sequence[Value] | None:
        hlo = Hlo.ahead_of(op)
        if op.name in ("stablehlo.case", "stablehlo.if") and self._known.has_numbers(op.operands[0]):
            return hlo.inline(taken_branch(op, int(self._known[op.operands[0]])), [])
        if rule := dynamic_ops.RULES.get(dynamic_ops.name_of(op)):
            replacement = rule(dynamic_ops.Site(hlo, op, self._known, self._functions))
            return [replacement] if isinstance(replacement, Value) else replacement
        return None

    def _refine(self, op: Operation) -> None:
        if op.name in _CALLEE:
            types: Sequence[Type] = self._call(op)
        else:
            types = self._loop(op) if op.name == "stablehlo.while" else self._other(op)
        for result, type in zip(op.results, types, strict=True):
            if not is_static(type):
                raise dynamic_ops.depends_on_data(op)
            if not compatible(result.type, type):
                raise op.error(f"declares the result {result.type}, but for these arguments it is {type}")
            result.type = type
        self._known.follow(op)

    def _other(self, op: Operation) -> Sequence[Type]:
        for block in (block for region in op.regions for block in region.blocks):
            self._block(block, types_of(block.arguments))
        if op.name in ("stablehlo.case", "stablehlo.if") and (types := varying.branch_types(op)):
            return types
        return _inferred(op)

    def _loop(self, op: Operation) -> Sequence[Type]:
        self._pass_invariants(op)
        state = varying.LoopState(types_of(op.operands), op.location)
        for region in op.regions:
            self._block(region.blocks[0], state.types)
        is_free = [(x.shape if isinstance(x, TensorType) else ()) for x in types_of(op.results)]
        state.settle(op, [[size == DYNAMIC for size in shape] for shape in is_free])
        return state.types if state.sizes else _inferred(op)

    def _pass_invariants(self, loop: Operation) -> None:
        condition, body = (region.blocks[0] for region in loop.regions)
        for at, operand in enumerate(loop.operands):
            if operand in self._known and body.terminator.operands[at] is body.arguments[at]:
                for value in (condition.arguments[at], body.arguments[at], loop.results[at]):
                    self._known[value] = self._known[operand]

    def _call(self, op: Operation) -> Sequence[Type]:
        """A static callee matters too if all its arguments are known: it may work out a size."""
        name, known = _callee_name(op), [self._known.get(value) for value in op.operands]
        if name not in self._dynamic and any(array is None for array in known):
            return [result.type for result in op.results]
        if name not in self._functions or not self._functions[name].regions[0].blocks:
            raise op.error(f"refers to @{name}, which is not defined")
        types = types_of(op.operands)
        key = name, types, tuple(None if array is None else _contents(array) for array in known)
        found = len(current_facts().found)
        if key not in self._copies:
            if self._depth > limits.DYNAMIC_CALL_DEPTH:
                raise op.error(f"is recursive, or lies inside more than {limits.DYNAMIC_CALL_DEPTH} calls and regions")
            copy = self._copy(self._functions[name])
            self._known.update((value, x) for value, x in zip(copy.body.arguments, known) if x is not None)
            self._block(copy.body, types)
            func.retype(copy)
            self._copies[key] = copy
        # The sizes that a callee finds in its data are those of one call.
        copy = self._copies[key] if len(current_facts().found) == found else self._copies.pop(key)
        op.attributes[_CALLEE[op.name]] = SymbolRefAttr(func.name_of(copy))
        returned = copy.body.terminator.operands
        self._known.update((result, self._known[x]) for result, x in zip(op.results, returned) if x in self._known)
        return func.type_of(copy).results


def _contents(array: Array) -> object:
    return tuple(array.flat) if array.dtype == object else array.tobytes()


def _inferred(op: Operation) -> list[Type]:
    """Shapes come from inference. Elements stay as declared, with their parameters if they are quantized."""
    declared = [result.type for result in op.results]
    if op.name not in RULES:
        return declared
    for result in op.results:
        if isinstance(result.type, UnrankedTensorType):
            result.type = TensorType((), result.type.element)
    types: list[Type] = []
    for result, old, new in zip(op.results, declared, infer_types(op), strict=True):
        types.append(TensorType(new.shape, result.element) if isinstance(new, TensorType) else new)
        result.type = old
    return types
