"""MLIR's builtin operations."""

from befit.dialects.common import sole_block
from befit.dialects.encodings.upstream import BuiltinEncoding
from befit.ir import Block, Dialect, OpDefinition, Operation, StringAttr, Trait
from befit.ir.assembly import Format
from befit.ir.codecs import SYMBOL_NAME
from befit.ir.syntax import Custom, OperationState, Parser, Printer


def _read_body(parser: Parser, state: OperationState) -> None:
    region = parser.region()
    if not region.blocks:
        region.append(Block())
    state.regions.append(region)


def _write_body(printer: Printer, op: Operation) -> str:
    _verify_module(op)
    return printer.region(op.regions[0], arguments=False)


def _verify_module(op: Operation) -> None:
    if sole_block(op).arguments:
        raise op.error("cannot have arguments")
    if "sym_name" in op.attributes:
        op.get("sym_name", StringAttr)


DIALECT = Dialect(
    "builtin",
    [
        OpDefinition(
            "builtin.module",
            attributes="sym_name? sym_visibility?",
            regions="body",
            traits=Trait.ISOLATED | Trait.SYMBOL_TABLE,
            syntax=Format(
                "{$sym_name} attr-dict-with-keyword $body", sym_name=SYMBOL_NAME, body=Custom(_read_body, _write_body)
            ),
            verify=_verify_module,
        ),
        OpDefinition(
            "builtin.unrealized_conversion_cast",
            "inputs*",
            "outputs*",
            traits=Trait.PURE,
            syntax=Format("{$inputs : type(inputs)} to type(outputs) attr-dict"),
        ),
    ],
    encoding=BuiltinEncoding(),
)
