"""The StableHLO that jax2tf leaves in an `XlaCallModule` node."""

from befit.formats.bytecode import read_bytecode, write_artifact
from befit.importers.jax_export.convention import select_platform
from befit.importers.stablehlo import normalize
from befit.ir import ArrayAttr, Operation, StringAttr


def prepare_module(call: Operation) -> None:
    """Make the node's `module` one for the CPU, whose `main` takes just the node's operands."""
    name = f"the module of '{call.location}'"
    platforms = call.get("platforms", ArrayAttr, ArrayAttr(())).values or (StringAttr("CPU"),)
    if StringAttr("CPU") not in platforms:
        raise call.error(
            'is not for a CPU; convert it with jax2tf.convert(..., native_serialization_platforms=["cpu"])'
        )
    module = read_bytecode(memoryview(call.string("module").encode(errors="surrogateescape")), name)
    normalize(module, name)
    select_platform(module, platforms.index(StringAttr("CPU")))
    call.attributes["module"] = StringAttr(b"".join(write_artifact(module)).decode(errors="surrogateescape"))
