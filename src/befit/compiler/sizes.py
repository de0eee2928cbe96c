"""Choosing the shapes at which to compile a function whose signature leaves sizes open."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from befit.errors import Error
from befit.formats.model.layout import Scope, Shapes
from befit.runtime.signature import Signature
from befit.runtime.trees import Leaf
from befit.sizes import evaluate, parse_size

ShapeRequest = Mapping[str, int] | Sequence[Sequence[int]] | Sequence[int] | str
"""Named sizes, as `{"b": 8}` or "b=8,n=16"; or a shape for each array, as `[(8, 6), (8,)]` or "8x6,8"."""

UNNAMED = "?"
"""Stands for every open size that has no name."""

TRIAL_SIZES = (16, 32, 64, 128, 96, 120, 224, 1024, 8, 4, 2, 1)


def requested_scopes(signatures: Sequence[Signature], requests: ShapeRequest | Sequence[ShapeRequest]) -> list[Scope]:
    """Each request applies to every function that it fits, and must fit one."""
    scopes, open_ones = [], [signature for signature in signatures if not signature.is_fixed]
    for request in _listed(requests):
        parsed = _parsed(request)
        fitting = [Scope(each.name, shapes) for each in open_ones if (shapes := _shapes(each, parsed)) is not None]
        if not fitting:
            takes = "".join(f"\n  {each.name}{each}" for each in open_ones) or " it has none"
            raise Error(f"the shapes {request!r} fit none of the model's functions with open sizes:{takes}")
        scopes += fitting
    return list(dict.fromkeys(scopes))


def trial_scopes(signature: Signature) -> Iterator[Scope]:
    """Guesses at shapes that the function accepts."""
    for size in TRIAL_SIZES:
        if (shapes := _shapes(signature, dict.fromkeys(_size_names(signature), size))) is not None:
            yield Scope(signature.name, shapes)


def _listed(requests: Any) -> list[Any]:
    is_one = not isinstance(requests, list | tuple) or (requests and all(map(_is_size, requests)))
    return [requests] if is_one else list(requests)


def _is_size(value: Any) -> bool:
    return hasattr(value, "__index__") and not hasattr(value, "__len__") and 0 <= value < 2**63


def _parsed(request: Any) -> dict[str, int] | list[tuple[int, ...]]:
    value = request
    if isinstance(request, str):
        parts = request.replace(" ", "").split(",")
        with contextlib.suppress(ValueError):
            if "=" in request:
                value = {name: int(size) for name, size in (part.split("=") for part in parts)}
            else:
                value = [tuple(map(int, part.split("x"))) if part else () for part in parts]
    if isinstance(value, Mapping) and all(map(_is_size, value.values())):
        return {name: int(size) for name, size in value.items()}
    if isinstance(value, list | tuple):
        shapes = [value] if all(map(_is_size, value)) else value
        if all(isinstance(shape, list | tuple) and all(map(_is_size, shape)) for shape in shapes):
            return [tuple(map(int, shape)) for shape in shapes]
    raise Error(f"{request!r} is neither named sizes, such as b=8,n=16, nor a shape for each array, such as 8x6,8")


def _size_names(signature: Signature) -> set[str]:
    dims = [size for leaf in signature.arguments.values() for size in leaf.dims or () if not isinstance(size, int)]
    return {name for size in dims for name in (re.findall(r"\b[^\W\d]\w*\b(?!\()", size) if size else [UNNAMED])}


def _shapes(signature: Signature, request: dict[str, int] | list[tuple[int, ...]]) -> Shapes | None:
    leaves = list(signature.arguments.values())
    if signature.decisive:
        return None
    if isinstance(request, dict):
        if request.keys() != _size_names(signature) or any(leaf.dims is None for leaf in leaves):
            return None
        shapes = [tuple(_evaluate(size, request) for size in leaf.dims or ()) for leaf in leaves]
    elif len(request) == sum(not leaf.is_fixed for leaf in leaves):
        given = iter(request)
        shapes = [leaf.shape if leaf.is_fixed else next(given) for leaf in leaves]
    else:
        shapes = request
    return tuple(shapes) if len(shapes) == len(leaves) and all(map(_fits, leaves, shapes)) else None


def _fits(leaf: Leaf, shape: tuple[int, ...]) -> bool:
    dims = [None] * len(shape) if leaf.dims is None else leaf.dims
    sizes_fit = all(size == wanted if isinstance(wanted, int) else size >= 0 for size, wanted in zip(shape, dims))
    return len(dims) == len(shape) and sizes_fit


def _evaluate(size: int | str | None, sizes: Mapping[str, int]) -> int:
    """What makes no sense gives -1."""
    if not isinstance(size, str):
        return sizes[UNNAMED] if size is None else size
    try:
        return sizes[size] if size in sizes else evaluate(parse_size(size), sizes, -1)
    except Error:
        return -1
