"""Reading and writing MLIR modules through JAX's own bindings."""

import io
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend import mlir
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from befit.errors import Error

TARGET = "befit"
"""The name under which XLA knows our handler."""

_TOKEN, _ORDER = "!stablehlo.token", "tensor<i32>"
_PACKED = re.compile(r"(?<=[<x])(u?i[24]|f4E2M1FN)>")
"""XLA packs these elements, several to a byte. befit gives each a byte."""


def name_of(op: Any) -> str:
    return str(ir.StringAttr(op.attributes["sym_name"]).value)


def functions(module: Any) -> list[Any]:
    return [op for op in module.body.operations if op.operation.name == "func.func"]


def main_of(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def without_locations(module: Any) -> bytes:
    """All that determines what a module computes."""
    with module.context:
        copy, output = module.operation.clone(), io.BytesIO()
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(copy.operation)
        copy.operation.write_bytecode(output)
        copy.erase()
    return output.getvalue()


def as_artifact(module: Any, newest_known: str) -> bytes:
    version = stablehlo.get_smaller_version(stablehlo.get_current_version(), newest_known)
    output = io.BytesIO()
    module.operation.write_bytecode(output)
    try:
        return bytes(mlir.serialize_portable_artifact(output.getvalue(), version, True))
    except RuntimeError as error:  # its message has the whole module in it
        if not (found := re.search(r"(\S+): error: failed to legalize operation '([^']+)'", str(error))):
            raise
        raise Error(
            f"{found[1]}: '{found[2]}' is newer than StableHLO {version}, the newest that befit reads"
        ) from None


def stub_of(module: Any, tied_arguments: Sequence[int], attributes: Mapping[str, int]) -> Any:
    """A module with the same signature, donations and layouts, whose `main` is one custom call.

    The call gives an array for each of `tied_arguments`, which may be one more than `main` does. Tokens go around it.
    """
    main = main_of(module)
    inputs, results = ([str(type) for type in types] for types in (main.type.inputs, main.type.results))
    arguments = [(f"%argument{index}", type) for index, type in enumerate(inputs)]
    lines: list[str] = []
    operands = [_converted(lines, name, _steps(type)) for name, type in arguments if type != _TOKEN]
    arrays = [type for type in results if type != _TOKEN]
    taken = [_steps(type)[-1] for type in inputs if type != _TOKEN]
    given = [_steps(type)[-1] for type in arrays] + [_ORDER] * (len(tied_arguments) - len(arrays))
    settings = ", ".join(f"{name} = {value} : i64" for name, value in attributes.items())
    lines.append(
        f"%call:{len(given)} = stablehlo.custom_call @{TARGET}({', '.join(operands)}) "
        f"{{api_version = 4 : i32, has_side_effect = true, backend_config = {{{settings}}}, "
        f"operand_layouts = {_row_major(taken)}, result_layouts = {_row_major(given)}, "
        f"output_operand_aliases = {_aliases(tied_arguments)}}} "
        f": ({', '.join(taken)}) -> ({', '.join(given)})"
    )
    values = iter([_converted(lines, f"%call#{index}", _steps(type)[::-1]) for index, type in enumerate(arrays)])
    tokens = (name for name, type in arguments if type == _TOKEN)
    returned = [next(values) if type != _TOKEN else next(tokens, "%token") for type in results]
    if "%token" in returned:
        lines.append(f"%token = stablehlo.create_token : {_TOKEN}")
    lines.append(f'"func.return"({", ".join(returned)}) : ({", ".join(results)}) -> ()')

    meshes = [str(op) for op in module.body.operations if op.operation.name == "sdy.mesh"]
    parameters = ", ".join(f"{name}: {type}" for name, type in arguments)
    text = "\n".join([*meshes, f"func.func public @main({parameters}) -> ({', '.join(results)}) {{", *lines, "}"])
    stub = ir.Module.parse(text, module.context)
    for source, target in (module.operation, stub.operation), (main, main_of(stub)):
        for index in range(len(source.attributes)):
            target.attributes[source.attributes[index].name] = source.attributes[index].attr
    return stub


def _steps(type: str) -> list[str]:
    """The types through which an array goes on its way from XLA to us."""
    if not (packed := _PACKED.search(type)):
        return [type]
    elements = ["ui4", "ui8"] if packed[1].startswith("f") else [f"{packed[1][:-1]}8"]
    return [type, *(_PACKED.sub(f"{element}>", type) for element in elements)]


def _converted(lines: list[str], value: str, types: list[str]) -> str:
    for source, target in itertools.pairwise(types):
        op, name = "bitcast_convert" if "f4" in source + target else "convert", f"%converted{len(lines)}"
        lines.append(f"{name} = stablehlo.{op} {value} : ({source}) -> {target}")
        value = name
    return value


def _aliases(tied_arguments: Sequence[int]) -> str:
    aliases = (
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] * (len(tied_arguments) > 1)}, "
        f"operand_index = {argument}, operand_tuple_indices = []>"
        for result, argument in enumerate(tied_arguments)
        if argument >= 0
    )
    return f"[{', '.join(aliases)}]"


def _row_major(types: list[str]) -> str:
    ranks = (len(re.findall(r"\d+x", type.removeprefix("tensor<").partition("complex")[0])) for type in types)
    return f"[{', '.join(f'dense<{list(range(rank))[::-1] or str()}> : tensor<{rank}xindex>' for rank in ranks)}]"
