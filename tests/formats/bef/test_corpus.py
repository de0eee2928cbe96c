"""Against the files that TFRT's own converters wrote."""

import pytest

from befit.dialects import registry, tfrt
from befit.formats import text
from befit.formats.bef.disassembler import disassemble
from befit.formats.bef.emitter import emit
from befit.formats.bef.layout import FunctionKind
from befit.formats.bef.reader import BefFile
from befit.ir import ArrayAttr, SymbolRefAttr
from befit.ir.verifier import verify
from tests.formats.bef.programs import to_text


@pytest.fixture(scope="module")
def programs(corpora):
    found = [str(path).removesuffix(".generic.mlir") for path in sorted((corpora / "bef").rglob("*.generic.mlir"))]
    assert len(found) == 58
    return [lambda suffix, base=base: corpora / (base + suffix) for base in found]


def kernels_of(data):
    file = BefFile(data)
    bodies = [file.body(function) for function in file.functions if function.kind != FunctionKind.NATIVE]
    return [(each.name, each.operands, each.results, each.functions) for body in bodies for each in body.kernels]


def parse(path):
    return text.parse(path.read_text(), str(path))


@pytest.mark.parametrize(("suffix", "strip"), [(".bef", False), (".stripped.bef", True)])
def test_emission_is_byte_for_byte(programs, suffix, strip):
    for file in programs:
        module = parse(file(".generic.mlir"))
        verify(module, registry())
        assert emit(module, strip) == file(suffix).read_bytes(), file(suffix)


def test_custom_syntax_keeps_every_byte(programs):
    for file in programs:
        custom = text.print_module(parse(file(".generic.mlir")), locations=True)
        assert emit(text.parse(custom)) == file(".bef").read_bytes(), file(".bef")


@pytest.mark.parametrize("name", ["basic_kernels/control_flow", "basic_kernels/parallel", "code_size_test_app/fib"])
def test_upstream_sources_in_custom_syntax_give_the_same_bytes(corpora, name):
    base = corpora / "bef/upstream" / name
    module = text.parse(base.with_suffix(".mlir").read_text(), f"{name}.mlir")
    assert emit(module) == base.with_suffix(".bef").read_bytes()


@pytest.mark.parametrize(("suffix", "strip"), [(".bef", False), (".stripped.bef", True)])
def test_disassembly_parses_verifies_and_is_stable(programs, suffix, strip):
    for file in programs:
        module = text.parse(to_text(file(suffix).read_bytes(), locations=True))
        verify(module, registry())
        second = emit(module, strip)
        assert kernels_of(second) == kernels_of(file(suffix).read_bytes()), file(suffix)
        assert emit(text.parse(to_text(second, locations=True)), strip) == second, file(suffix)


def outline(module):
    """All of a module but what TFRT's reader gets wrong: names and order of references, and types it cannot parse."""
    numbers, lines = {}, []
    for op in list(module.walk())[1:]:
        values = [
            *op.results,
            *(value for region in op.regions for block in region.blocks for value in block.arguments),
        ]
        numbers |= {value: len(numbers) + index for index, value in enumerate(values)}
        attributes = (dict(op.properties.entries) if op.properties else {}) | op.attributes
        callees, others = [], {}
        for name, value in sorted(attributes.items()):
            members = value.values if isinstance(value, ArrayAttr) and value.values else [value]
            if isinstance(members[0], SymbolRefAttr) and not members[0].nested:
                callees += members
            else:
                others[name] = value
        types = [str(value.type).replace("!ts.fixed_rank_shape.3", "none") for value in values]
        top = op
        while top.parent_op is not module:
            top = top.parent_op
        location = None if tfrt.is_compiled_module(top) else op.location
        lines.append(
            (op.name, [numbers[value] for value in op.operands], types, sorted(map(repr, callees)), others, location)
        )
    return lines


def test_disassembly_agrees_with_upstream(programs):
    compared = [file for file in programs if file(".dis.mlir").exists()]
    assert len(compared) == 49
    for file in compared:
        # TFRT gives every reference the key `callee`, which no parser accepts twice.
        first, *rest = file(".dis.mlir").read_text().split("callee = ")
        source = first + "".join(f"callee{index:04} = {piece}" for index, piece in enumerate(rest))
        assert outline(disassemble(file(".bef").read_bytes())) == outline(text.parse(source)), file(".bef")
