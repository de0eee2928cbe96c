"""Compiling a model, and loading a file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from befit.api.compiler import load_compiler
from befit.errors import Error
from befit.files import Chunk, PathLike
from befit.formats.bef.reader import BefFile, is_bef
from befit.formats.model.layout import Build, Part, Scope
from befit.formats.model.reader import ModelFile, is_sealed
from befit.formats.model.storage import Storage
from befit.runtime.function import CompiledProgram
from befit.runtime.model import Model, thread_count
from befit.runtime.program import Program
from befit.shortage import shortage_reported

if TYPE_CHECKING:
    from befit.compiler.sizes import ShapeRequest
    from befit.runtime.kernels.registry import KernelRegistry


@shortage_reported("compile the model")
def compile(
    source: Any,
    cpu: str | Sequence[str] | None = None,
    shapes: ShapeRequest | Sequence[ShapeRequest] | None = None,
    exact: bool = False,
    weights: str | None = None,
    device: str = "cpu",
) -> Program:
    """Compile a model: a path, bytes, a framework's exported program, a `Module`, or a dict of these by name.

    `cpu` names one or more CPUs to make code for, by default this machine's. One build serves all values of a
    model's open sizes, and `shapes` adds builds for some, such as `[{"b": 1}, {"b": 32}]`.

    `exact` leaves out the rewrites that trade rounding for speed: fused multiply-adds outside sums, befit's own `erfc`
    for JAX's, and Winograd convolutions. `weights` narrows the large weights to "bfloat16", "int8" or "int4".

    With `device="cuda"` the model runs on an NVIDIA GPU. The CPUs that `cpu` names then serve where there is none.
    """
    load_compiler()
    from befit.compiler.builds import Options, compile_model
    from befit.importers.jax_export import is_exported, originals

    cpus = [cpu] if isinstance(cpu, str) else list(cpu or ())
    chunks = compile_model(
        source, Options(cpus, () if shapes is None else shapes, exact, weights=weights, device=device)
    )
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "<compiled model>"
    tree = source.out_tree if is_exported(source) else None
    return compiled_program(chunks, name, originals=originals(source), result_tree=tree)


def compiled_program(
    chunks: Sequence[Chunk],
    name: str,
    threads: int | None = None,
    originals: Sequence[Any] = (),
    result_tree: Any = None,
) -> Program:
    """The program of a file that this process has just made."""
    file = ModelFile(Storage.of(chunks, name), is_fresh=True)
    return Program(
        CompiledProgram(Model(file, rebuild, threads, verify=True, originals=originals, result_tree=result_tree))
    )


@shortage_reported("load the model")
def load(
    path: PathLike | bytes,
    threads: int | None = None,
    verify: bool = True,
    kernels: KernelRegistry | None = None,
    compile: bool = True,
) -> Program:
    """Open a .bef file. Calling its functions runs the machine code in it, so load only what you trust.

    `threads` is the most that one call uses, by default all the CPUs that the process may use. `verify=False` skips
    the checksum of the weights, which is otherwise checked before the first call. `kernels` serves a plain BEF program.
    With `compile=False`, only the code in the file runs, and a load or a call that needs any other is an error.
    """
    if not isinstance(path, str | os.PathLike | bytes | bytearray | memoryview):
        raise Error(f"befit.load takes a path or bytes, got {type(path).__name__}")
    storage = Storage.open(path) if isinstance(path, str | os.PathLike) else Storage.of([path], "<bytes>")
    return program_of(storage, threads, verify, kernels, compile)


def program_of(
    storage: Storage,
    threads: int | None,
    verify: bool = True,
    kernels: KernelRegistry | None = None,
    compile: bool = True,
) -> Program:
    if not is_sealed(storage.view):
        return _plain_program(storage, kernels, thread_count(threads))
    model = Model(ModelFile(storage), rebuild if compile else None, threads, verify)
    model.recompile_incompatible()
    return Program(CompiledProgram(model))


def _plain_program(storage: Storage, kernels: KernelRegistry | None, threads: int) -> Program:
    from befit.runtime.plain import PlainProgram

    plain_file(storage)
    return Program(PlainProgram(bytes(storage.view), storage.name, kernels, threads))


def plain_file(storage: Storage) -> BefFile:
    """Bytes that end in no seal must be a plain BEF program."""
    if not storage.view:
        raise Error(f"{storage.name} is empty")
    if not is_bef(storage.view):
        raise Error(f"{storage.name} is not a BEF file; if it is a model, `befit compile` makes one of it")
    file = BefFile(storage.view, storage.name)
    if any(part in file.sections for part in Part):
        raise Error(f"{storage.name} is damaged: the end of the model is missing")
    if "befit.launch" in file.kernel_names:
        raise Error(
            f"{storage.name} is only the host program of a compiled model, without its machine code and weights. "
            "Use the file that `befit compile` wrote"
        )
    return file


def rebuild(file: ModelFile, scope: Scope, cause: str = "") -> Build:
    """A build for this machine, from the cache or the compiler."""
    from befit.api.cache import BuildCache

    cache = BuildCache.of_scope(file, scope)
    if build := cache.get():
        return build
    import logging  # which a program that never compiles need not wait for

    logging.getLogger("befit").info("compiling %s", cause or file.name)
    load_compiler()
    from befit.compiler import builds

    file.check()  # damaged weights must not be folded into code that others will use
    return cache.put(builds.rebuild(file, scope))
