"""Importing a `jax.export`, from its file or from the object. JAX is not imported."""

from typing import Any

from befit.dialects import func
from befit.errors import Error
from befit.formats.bytecode import read_bytecode
from befit.importers import stablehlo
from befit.importers.jax_export import convention
from befit.importers.jax_export.flatbuffer import is_export, read_export
from befit.importers.jax_export.live import describe, is_exported, originals
from befit.importers.jax_export.record import Export
from befit.importers.sharding import refuse_several_devices
from befit.ir import Module
from befit.ir.symbols import claim_name, is_public, rename_symbols, symbols_of
from befit.passes.symbol_dce import symbol_dce

__all__ = ["import_export", "import_exported", "is_export", "is_exported", "originals"]

_OLDEST_CONVENTION, _NEWEST_CONVENTION = 9, 10


def import_exported(exported: Any) -> Module:
    return _import_function(describe(exported), "main", f"the export of '{exported.fun_name}'")


def import_export(data: memoryview, name: str) -> Module:
    """The function is exported as "main", and its vjp, if one was stored, as "vjp"."""
    export = read_export(data, name)
    module = _import_function(export, "main", name)
    if export.vjp:
        _add_vjp(module, _import_function(export.vjp, "vjp", name))
    return module


def _add_vjp(module: Module, vjp: Module) -> None:
    own, added = symbols_of(module), symbols_of(vjp)
    taken, clashing = {*own, *added}, [name for name in added if name in own]
    rename_symbols(vjp, {name: claim_name("vjp" if name == "main" else f"vjp_{name}", taken) for name in clashing})
    for op in vjp.body:
        module.body.append(op.detach())


def _import_function(export: Export, exported_name: str, name: str) -> Module:
    # JAX exports for "cuda" wherever it has a GPU. That is plain StableHLO too, but for library calls, refused by name.
    platform = next((each for each in ("cpu", "cuda") if each in export.platforms), None)
    if platform is None:
        raise Error(
            f"{name} was exported for {' and '.join(export.platforms) or 'no platform'}, which befit cannot take; "
            'export it with jax.export.export(..., platforms=["cpu"])'
        )
    refuse_several_devices(export.device_count, name)
    if not _OLDEST_CONVENTION <= export.convention <= _NEWEST_CONVENTION:
        raise Error(
            f"{name} uses version {export.convention} of JAX's calling convention, "
            f"but befit knows {_OLDEST_CONVENTION} to {_NEWEST_CONVENTION}"
        )
    module = read_bytecode(export.module, f"the module in {name}")
    stablehlo.normalize(module, name)
    main = next((function for function in func.functions(module) if func.name_of(function) == "main"), None)
    if main is None or not is_public(main) or not main.regions[0].blocks:
        raise Error(f"{name} has no function 'main'")
    convention.select_platform(module, export.platforms.index(platform))
    convention.restore_signature(main, export, exported_name)
    symbol_dce(module)  # a branch for another platform may have called functions that hold that platform's calls
    return module
