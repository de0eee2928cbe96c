"""Arguments and results as NumPy files. A key of an .npz is `args/` or `results/`, and a path joined by `/`."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from befit.cli.streams import source_of
from befit.errors import Error
from befit.files import map_file
from befit.runtime.signature import Signature
from befit.runtime.trees import Array, Leaf, Path, filled


def key_of(prefix: str, path: Path) -> str:
    return f"{prefix}/{'/'.join(map(str, path))}"


def read_arrays(names: Sequence[str]) -> list[Array] | dict[str, Array]:
    """The arrays of .npy files in order, or of .npz files by key."""
    loaded = [_load(name) for name in names]
    if all(isinstance(each, np.ndarray) for each in loaded):
        return loaded
    if any(isinstance(each, np.ndarray) for each in loaded):
        raise Error("give the inputs either as .npz files or as .npy files, not as both")
    return {key: array for archive in loaded for key, array in archive.items()}


def _load(name: str) -> Any:
    source = source_of(name)
    data = source if isinstance(source, bytes) else map_file(source)
    if bytes(data[:2]) not in (b"PK", b"\x93N"):
        raise Error(f"{name} is {'neither an .npy nor an .npz file' if data else 'empty'}")
    try:
        loaded = np.load(io.BytesIO(data))
        return (
            loaded if isinstance(loaded, np.ndarray) else {k: loaded[k] for k in loaded if not k.startswith("results/")}
        )
    except (ValueError, OSError, EOFError, RuntimeError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read the arrays of {name}: {error}") from None


def in_order(signature: Signature, arrays: list[Array] | dict[str, Array]) -> list[Array]:
    keys = [key_of("args", path) for path in signature.arguments]
    if isinstance(arrays, list):
        if len(arrays) != len(keys):
            raise Error(f"got {len(arrays)} .npy files, but {what_it_takes(signature)}")
        return arrays
    arrays = _by_path(signature, arrays)
    missing, extra = [key for key in keys if key not in arrays], sorted(arrays.keys() - keys)
    problems = [f"{what} {', '.join(keys)}" for what, keys in (("lack", missing), ("have the unknown", extra)) if keys]
    if problems:
        raise Error(f"the inputs {' and '.join(problems)}; {what_it_takes(signature)}")
    return [arrays[key] for key in keys]


def _by_path(signature: Signature, arrays: dict[str, Array]) -> dict[str, Array]:
    """A parameter's name may stand for the start of a key, so that a model's feeds can be saved as they are."""
    names, keys = dict(zip(signature.parameters.keys, signature.keywords)), {}
    for path in signature.arguments:
        if (name := names[path[0]]) and (key := key_of("args", path)) not in arrays:
            keys["/".join(map(str, (name, *path[1:])))] = key
    return {keys.get(key, key): array for key, array in arrays.items()}


def what_it_takes(signature: Signature) -> str:
    lines = "".join(f"\n  {key_of('args', path)}  {leaf}" for path, leaf in signature.arguments.items())
    return f"{signature.name} takes{lines or ' no arrays'}"


def nested(signature: Signature, arrays: Sequence[Array]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments that hold these arrays."""
    values = filled(signature.parameters, iter(arrays))
    return [values.pop(position) for position in signature.parameters.keys if isinstance(position, int)], values


def random_arrays(signature: Signature, sizes: str | None = None) -> list[Array]:
    """The same on every run. Integers are 0 or 1, which suits most indices, and open sizes are small ones."""
    shapes: Sequence[tuple[int, ...]] = [leaf.shape for leaf in signature.arguments.values() if leaf.is_fixed]
    if sizes or not signature.is_fixed:
        from befit.compiler.sizes import requested_scopes, trial_scopes

        scopes = iter(requested_scopes([signature], sizes)) if sizes else trial_scopes(signature)
        if (scope := next(scopes, None)) is None:
            raise Error(f"cannot guess the shapes: {what_it_takes(signature)}")
        shapes = scope.shapes
    generator = np.random.default_rng(0)
    return [_random(generator, leaf, shape) for leaf, shape in zip(signature.arguments.values(), shapes)]


def _random(generator: np.random.Generator, leaf: Leaf, shape: tuple[int, ...]) -> Array:
    is_whole = "int" in leaf.dtype.name or leaf.dtype == bool
    return np.asarray(generator.integers(0, 2, shape) if is_whole else generator.standard_normal(shape), leaf.dtype)


def results_by_key(result: Any, path: Path = ()) -> Iterator[tuple[str, Array]]:
    """A type that NumPy's files lack, such as bfloat16, is widened."""
    if isinstance(result, Mapping | list | tuple):
        keys = result if isinstance(result, Mapping) else getattr(result, "_fields", range(len(result)))
        for key, item in zip(keys, result.values() if isinstance(result, Mapping) else result):
            yield from results_by_key(item, (*path, key))
    elif result is not None:
        array = np.asarray(result)
        if array.dtype.type.__module__ != "numpy":
            array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
        yield key_of("results", path), array


def npz_bytes(arrays: Mapping[str, Any]) -> memoryview:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getbuffer()
