"""Reading a call's open sizes from the shapes of its arguments: in Python, and as steps for the native entry."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from befit.errors import Error
from befit.formats.model.layout import Shapes
from befit.runtime.signature import Signature
from befit.runtime.structures import Action, Step
from befit.runtime.trees import Container, Leaf, Tree, spelled_path
from befit.sizes import Facts, evaluate, is_open, outermost_step, parse_size, symbol, symbols_in

LARGEST_SIZE = 1 << 62
_ACTIONS = {"add": Action.ADD, "mul": Action.MULTIPLY, "floordiv": Action.DIVIDE, "max": Action.AT_LEAST_ZERO}


def size_of(text: int | str) -> int:
    """A file spells an open size as text."""
    return parse_size(text) if isinstance(text, str) else text


def spelled(size: int) -> Any:
    return repr(size) if is_open(size) else size


def open_shapes(signature: Signature) -> Shapes | None:
    """The arguments' shapes, with a name such as `size0` where an open size has none. None for no general build."""
    declared = [leaf.dims for leaf in signature.arguments.values() if leaf.dims is not None]
    if len(declared) < len(signature.arguments) or signature.decisive:
        return None
    try:
        shapes = [[None if size is None else size_of(size) for size in dims] for dims in declared]
        names = symbols_in(*itertools.chain(*shapes))
        _solution([size for shape in shapes for size in shape if size is not None])
    except Error:
        names = {"_"}
    if any(name.startswith("_") or not name.isascii() for name in names):  # those are the compiler's own
        shapes, names = [[size if isinstance(size, int) else None for size in dims] for dims in declared], set()
    fresh = (name for number in itertools.count() if (name := f"size{number}") not in names)
    return tuple(tuple(next(fresh) if size is None else spelled(size) for size in shape) for shape in shapes)


def with_values(shapes: Shapes, values: Mapping[str, int]) -> Shapes:
    return tuple(tuple(spelled(evaluate(size_of(size), values)) for size in shape) for shape in shapes)


def _solution(dims: Sequence[int]) -> dict[str, tuple[int, int, int]]:
    """For each name, in an order that works: a dimension that is `factor * name + rest`, and those two."""
    solved: dict[str, tuple[int, int, int]] = {}
    wanted = symbols_in(*dims)
    while len(solved) < len(wanted):
        count = len(solved)
        for at, size in enumerate(dims):
            for name in unknown if len(unknown := symbols_in(size) - solved.keys()) == 1 else ():
                rest = evaluate(size, {name: 0})
                if not is_open(factor := (size - rest) // symbol(name)) and factor > 0:
                    solved[name] = at, factor, rest
        if len(solved) == count:
            raise Error(f"the size {min(wanted - solved.keys())} follows from no argument")
    return solved


class OpenSizes:
    """Those of one function, with the conditions under which its code holds."""

    def __init__(self, signature: Signature, shapes: Iterable[Sequence[Any]], conditions: Sequence[str] = ()) -> None:
        self._name = signature.name
        self._places = [(path, axis) for path, shape in zip(signature.arguments, shapes) for axis in range(len(shape))]
        self._dims = [size_of(size) for shape in shapes for size in shape]
        self._solution, self._conditions = _solution(self._dims), list(map(parse_size, conditions))

    def values(self, shapes: Shapes) -> dict[str, int]:
        given, values = list(itertools.chain(*shapes)), dict[str, int]()
        for name, (at, factor, rest) in self._solution.items():
            values[name] = max((given[at] - evaluate(rest, values)) // factor, 0)
        return values

    def determines(self, leaf: Leaf) -> bool:
        """Whether its shape follows from those of the arguments, and not from data."""
        dims = leaf.dims or ()
        return None not in dims and symbols_in(*map(size_of, dims)) <= self._solution.keys()

    def objection(self, shapes: Shapes) -> str | None:
        """Why the code does not hold for these shapes, if it does not."""
        values = self.values(shapes)
        for at, (size, given) in enumerate(zip(self._dims, itertools.chain(*shapes))):
            if evaluate(size, values) != given:
                return f"{self._place(at)} is {given}, and not {size!r}{self._where(values, size)}"
        for margin in self._conditions:
            if evaluate(margin, values) < 0:
                return f"{as_comparison(margin)} does not hold{self._where(values, margin)}"
        return None

    def require_room(self, shapes: Shapes, needs: Iterable[int]) -> None:
        """`needs` count elements or bytes."""
        values = self.values(shapes)
        for size in (*needs, *self._conditions):
            if (count := evaluate(size, values)) > LARGEST_SIZE:
                raise Error(
                    f"{self._name}: {size!r} is {count:,}, too large for any address{self._where(values, size)}"
                )

    def _place(self, at: int) -> str:
        path, axis = self._places[at]
        return f"{spelled_path(path)}.shape[{axis}]"

    def _where(self, values: Mapping[str, int], size: int) -> str:
        names = sorted(symbols_in(size))
        told = [f"{name} = {values[name]} (from {self._place(self._solution[name][0])})" for name in names]
        return f", where {' and '.join(told)}" if told else ""

    def emit(self, steps: Steps) -> list[int]:
        """Gives what stands for each of the arguments' dimensions in the native entry."""
        cells = [steps.new_cell() if is_open(size) else size for size in self._dims]
        for name, (at, factor, rest) in self._solution.items():
            difference = steps.add(Action.ADD, cells[at], steps.of(-rest)) if rest != 0 else cells[at]
            steps.add(Action.DIVIDE, difference, factor, steps.of(symbol(name)))
            steps.add(Action.REQUIRE, steps.of(symbol(name)))
        for cell, size in zip(cells, self._dims):
            if is_open(size):
                steps.add(Action.REQUIRE_EQUAL, cell, steps.of(size))
        for margin in self._conditions:
            steps.add(Action.REQUIRE, steps.of(margin))
        return cells


def as_comparison(margin: int) -> str:
    with Facts().in_force():
        smaller = -sum(term for term in _terms(margin) if repr(term).startswith("-"))
        return f"{margin + smaller!r} >= {smaller!r}"


def _terms(size: int) -> list[int]:
    name, operands = outermost_step(size) if is_open(size) else ("", ())
    return [*_terms(operands[0]), operands[1]] if name == "add" else [size]


class Steps:
    """A straight-line program over a table of cells, which starts with the build's named sizes.

    Wherever the native entry takes a size, a number that is not negative stands for itself, and `~n` for the cell `n`.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.steps: list[Step] = []
        self._cells = {symbol(name): ~at for at, name in enumerate(names)}
        self.count = len(names)

    def new_cell(self) -> int:
        self.count += 1
        return ~(self.count - 1)

    def add(self, action: Action, first: int, second: int = 0, target: int | None = None) -> int:
        target = self.new_cell() if target is None else target
        self.steps.append(Step(action, first, second, ~target))
        return target

    def of(self, size: int) -> int:
        if not is_open(size) and size >= 0:
            return min(size, LARGEST_SIZE)
        if size not in self._cells:
            if is_open(size):
                name, operands = outermost_step(size)
                self._cells[size] = self.add(_ACTIONS[name], *map(self.of, operands))
            else:
                self._cells[size] = self.add(Action.NEGATE, min(-size, LARGEST_SIZE))
        return self._cells[size]


def resolved(tree: Tree, values: Mapping[str, int]) -> Tree:
    """With these values for the sizes in its shapes."""
    if isinstance(tree, Leaf):
        return Leaf(tree.dtype, tree.dims and with_values((tree.dims,), values)[0], tree.key)
    if isinstance(tree, Container):
        return Container(
            tree.kind, tree.keys, tuple(resolved(x, values) for x in tree.children), tree.name, tree.origin
        )
    return tree
