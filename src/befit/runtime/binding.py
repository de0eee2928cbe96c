"""Matching a call's arguments to a signature in Python: the way of all that the native entry does not take as it is."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from befit.errors import Error
from befit.runtime.conversion import Mismatch, dense_array
from befit.runtime.nodes import flattened
from befit.runtime.signature import Signature
from befit.runtime.spelling import spelling
from befit.runtime.structures import Kind
from befit.runtime.trees import Array, Constant, Container, Leaf, SpelledKey, Tree, spelled_path


def bind(signature: Signature, /, *args: Any, **kwargs: Any) -> list[Array]:
    """The arrays of `signature.arguments`, dense and of the declared dtypes."""
    return bind_with(dense_array, signature, args, kwargs)


def bind_with(
    convert: Callable[[Any, Leaf], Array], signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Array]:
    is_plain = not kwargs and len(args) == signature.positional == len(signature.keywords)
    walk = _Walk(convert, signature.arguments)
    try:
        walk.children(signature.parameters, args if is_plain else _by_parameter(signature, args, kwargs))
    except Mismatch as mismatch:
        raise Error(f"{signature.name}: the argument {spelled_path(mismatch.path)} {mismatch.problem}") from None
    return walk.arrays


def bind_outputs(name: str, result: Tree, out: Any) -> list[Array]:
    """The arrays of `out`, which must be able to take those of the result as they are."""
    walk = _Walk(_writable_array, {})
    try:
        walk.visit(result, out)
    except Mismatch as mismatch:
        raise Error(f"{name}: {spelled_path(['out', *mismatch.path])} {mismatch.problem}") from None
    return walk.arrays


def _writable_array(value: Any, leaf: Leaf) -> Array:
    if type(value) is not np.ndarray or value.dtype != leaf.dtype:
        raise Mismatch(f"must be a NumPy array of {leaf}, got {getattr(value, 'dtype', '')} {type(value).__name__}")
    if not (value.flags.c_contiguous and value.flags.writeable):
        raise Mismatch("must be writable and C-contiguous")
    return value


def _by_parameter(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    def refusal(problem: str) -> Error:
        return Error(f"{signature.name}: {problem}\n  it takes {_shortened(str(signature))}")

    count = f"takes {signature.positional} positional argument{'s' * (signature.positional != 1)}, got {len(args)}"
    if len(args) > signature.positional:
        raise refusal(count)
    for name in kwargs:
        if name not in signature.keywords[len(args) :]:
            raise refusal(
                f"got {'two values for' if name in signature.keywords else 'the unexpected'} keyword {name!r}"
            )
    values = list(args)
    for keyword, tree in list(zip(signature.keywords, signature.parameters.children))[len(args) :]:
        if keyword is not None and keyword in kwargs:
            values.append(kwargs[keyword])
        elif isinstance(tree, Constant):
            values.append(tree.value)
        else:
            raise refusal(count if keyword is None else f"the argument {keyword!r} is missing")
    return values


def _shortened(text: str, width: int = 400) -> str:
    return text if len(text) <= width else f"{text[:width]}..."


class _Walk:
    def __init__(self, convert: Callable[[Any, Leaf], Array], paths: Iterable[Sequence[Any]]) -> None:
        self._convert, self._paths = convert, paths
        self.arrays: list[Array] = []
        self._sizes: dict[str, tuple[int, int]] = {}
        """Each named size, with the number of the first array that has it."""

    def visit(self, tree: Tree, value: Any) -> None:
        if isinstance(tree, Leaf):
            array = self._convert(value, tree)
            if array.shape != tree.dims and tree.dims is not None:
                self._check_shape(tree.dims, array.shape)
            self.arrays.append(array)
        elif isinstance(tree, Container):
            self.children(tree, _items(tree, value) if tree.kind == Kind.DICT else _elements(tree, value))
        elif not (isinstance(value, bool | int | float | str | bytes | np.generic | None) and value == tree.value):
            raise Mismatch(f"must be {tree}, as when the function was exported, got {reprlib.repr(value)}")

    def children(self, tree: Container, values: Sequence[Any]) -> None:
        for key, child, value in zip(tree.keys, tree.children, values):
            try:
                self.visit(child, value)
            except Mismatch as mismatch:
                mismatch.path.insert(0, key)
                raise

    def _check_shape(self, dims: tuple[Any, ...], shape: tuple[int, ...]) -> None:
        fits, note = len(dims) == len(shape), ""
        for wanted, size in zip(dims, shape) if fits else ():
            if (
                isinstance(wanted, str)
                and (first := self._sizes.setdefault(wanted, (size, len(self.arrays))))[0] != size
            ):
                earlier = "".join(f" of {spelled_path(path)}" for path in list(self._paths)[first[1] :][:1])
                fits, note = False, f"; {wanted} is {first[0]} in an earlier dimension{earlier}"
            elif isinstance(wanted, int) and wanted != size:
                fits = False
        if not fits:
            spelled = ", ".join("?" if size is None else str(size) for size in dims) + "," * (len(dims) == 1)
            raise Mismatch(f"must have shape ({spelled}), got {shape}{note}")


def _items(tree: Container, value: Any) -> list[Any]:
    if not isinstance(value, Mapping):
        raise Mismatch(f"must be a dict with the keys {_listed(tree.keys)}, got {type(value).__name__}")
    if len(value) != len(tree.keys) or not all(key in value for key in tree.keys):
        if spelled := {key for key in tree.keys if isinstance(key, SpelledKey)}:
            by_text = {text if (text := spelling(key)) in spelled else key: item for key, item in value.items()}
            if len(by_text) == len(value) and by_text.keys() == set(tree.keys):
                return [by_text[key] for key in tree.keys]
        known = set(tree.keys)
        missing, extra = [key for key in tree.keys if key not in value], [key for key in value if key not in known]
        problems = [
            f"{what} {_listed(keys)}" for what, keys in (("lacks", missing), ("has the unknown", extra)) if keys
        ]
        raise Mismatch(f"must have the keys {_listed(tree.keys)}, but {' and '.join(problems)}")
    return [value[key] for key in tree.keys]


def _elements(tree: Container, value: Any) -> Sequence[Any]:
    if tree.kind == Kind.NAMED_TUPLE:
        fields = getattr(value, "_fields", None)
        if isinstance(value, Mapping) or (fields and isinstance(value, tuple)):
            return _items(tree, value if fields is None else dict(zip(fields, value)))
    if tree.origin and type(value) not in (list, tuple) and (node := flattened(value)):
        kind, value, static = type(value), list(node[0]), node[1]
        if len(value) == len(tree.keys) and (problem := tree.origin.mismatch(kind, static, value)):
            raise Mismatch(problem)
    if not isinstance(value, list | tuple):
        raise Mismatch(f"must be a list or tuple of length {len(tree.keys)}, got {type(value).__name__}")
    if len(value) != len(tree.keys):
        raise Mismatch(f"must have length {len(tree.keys)}, got {len(value)}")
    return value


def _listed(keys: Sequence[Any]) -> str:
    return _shortened(", ".join(map(repr, keys)), 200) or "(none)"
