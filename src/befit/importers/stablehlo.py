"""Importing a plain StableHLO module, and the clean-up that a JAX export shares with it."""

from typing import cast

from befit.dialects import func, registry
from befit.dialects.encodings.elements import dense_from_resource
from befit.dialects.iree_input import ABI, EXPORTED_NAMES, INDEX_PATH
from befit.errors import Error
from befit.formats.text.metadata import FORMAT, Foreign
from befit.importers import tuples
from befit.importers.jax_scatter import drop_overhanging_windows
from befit.importers.old_lapack import upgrade_lapack_calls
from befit.importers.sharding import remove_sharding
from befit.ir import ArrayAttr, Attribute, DenseElementsAttr, IntegerAttr, Module, Operation, StringAttr, TupleType
from befit.ir.encoding import OpaqueProperties
from befit.ir.rare_attributes import DenseResourceAttr
from befit.ir.symbols import claim_name, is_public, symbols_of
from befit.ir.verifier import verify

CHECKPOINT = ("external_resources", "befit")
"""The section and the owner of the resources that a printed phase carries: see `compiler/checkpoints.py`."""


def checkpoint_of(module: Module) -> dict[str, str] | None:
    return cast(Foreign, module.metadata.get(FORMAT, {})).get(CHECKPOINT)


def import_module(module: Module, name: str) -> Module:
    """Export the public functions under their own names, unless the module already says what it exports."""
    if checkpoint_of(module) is not None:
        return module
    normalize(module, name)
    functions = [function for function in func.functions(module) if function.regions[0].blocks]
    if not any(EXPORTED_NAMES in function.attributes or ABI in function.attributes for function in functions):
        public = list(filter(is_public, functions))
        if not public:
            raise Error(f"{name} has no public function to compile")
        taken = set(symbols_of(module))
        for function in public:
            _export_flat(function, taken)
    return module


def normalize(module: Module, name: str) -> None:
    """Leave only what the compiler knows, with its weights as dense constants, and verify that."""
    remove_sharding(module, name)
    upgrade_lapack_calls(module)
    for op in module.walk():
        if op.name.startswith("shape."):
            raise op.error("is not supported: run the pass shape-legalize-to-stablehlo first, as docs/pytorch.md shows")
        if isinstance(op.properties, OpaqueProperties):
            raise op.error("is not supported: befit does not know how its attributes are stored")
        if isinstance(value := op.attributes.get("value"), DenseResourceAttr):
            op.attributes["value"] = dense_from_resource(value)
        if op.name == "arith.constant" and isinstance(op.attributes.get("value"), DenseElementsAttr):
            op.name = "stablehlo.constant"  # torch-mlir leaves a few
    module.metadata.clear()
    verify(module, registry())
    drop_overhanging_windows(module)


def path(*steps: int | str) -> ArrayAttr:
    return ArrayAttr(tuple(StringAttr(step) if isinstance(step, str) else IntegerAttr(step) for step in steps))


def export(function: Operation, name: str, argument_paths: list[ArrayAttr], result_paths: list[ArrayAttr]) -> None:
    def with_paths(paths: list[ArrayAttr]) -> list[dict[str, Attribute]]:
        return [{INDEX_PATH: path} for path in paths]

    function.attributes[EXPORTED_NAMES] = ArrayAttr((StringAttr(name),))
    func.set_argument_attributes(function, with_paths(argument_paths))
    func.set_result_attributes(function, with_paths(result_paths))


def _export_flat(function: Operation, taken: set[str]) -> None:
    type, name = func.type_of(function), func.name_of(function)
    if any(isinstance(each, TupleType) for each in (*type.inputs, *type.results)):
        function = tuples.flat_wrapper(function, claim_name(f"{name}_flat", taken))
    is_bare = len(type.results) == 1
    results = [path(*(steps[1:] if is_bare else steps)) for steps, _ in tuples.leaves(type.results)]
    export(function, name, [path(*steps) for steps, _ in tuples.leaves(type.inputs)], results)
