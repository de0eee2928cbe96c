"""What the corpus does not show: unknown dialects, resources, use-list orders, lazy loading, drifting layouts."""

from pathlib import Path

import numpy as np
import pytest

from befit import Error
from befit.dialects import registry
from befit.dialects.encodings.upstream import DriftingEncoding
from befit.formats import text
from befit.formats.bytecode import read_bytecode
from befit.formats.bytecode.origin import origin_of
from befit.formats.bytecode.tables import Tables
from befit.ir import Attribute, DenseElementsAttr, Dialect, Module, OpDefinition, Operation, StringAttr, Type
from befit.ir.encoding import Encoding
from tests.support.mlir import bytecode_of, parse_with_llvm23, parse_with_llvm24, printed, spelled, written

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bytecode"


class Secret(Attribute):
    label: str
    inner: Attribute


class Handle(Type):
    inner: Type


class SecretEncoding(Encoding):
    version = 3

    def read_attribute(self, reader):
        return Secret(reader.string(), reader.attribute())

    def write_attribute(self, attribute, writer):
        if isinstance(attribute, Secret):
            writer.string(attribute.label)
            writer.attribute(attribute.inner)

    def read_type(self, reader):
        return Handle(reader.type())

    def write_type(self, type, writer):
        if isinstance(type, Handle):
            writer.type(type.inner)


KNOWING = registry().extended([Dialect("secret", encoding=SecretEncoding())])


def secret_file(label="hidden"):
    module = Module()
    attributes = {"value": Secret(label, text.parse_attribute("[1, dense<[1, 2]> : tensor<2xi8>]"))}
    module.body.append(Operation("secret.op", (), [Handle(text.parse_type("tensor<3xf16>"))], attributes))
    return module.body.first, written(module, registry=KNOWING)


def test_binary_items_of_an_unknown_dialect_survive_an_edit():
    original, data = secret_file()
    module = read_bytecode(data)
    module.body.insert(Operation("other.op", attributes={"note": StringAttr("new")}), module.body.first)
    rewritten = written(module)
    added, kept = read_bytecode(rewritten, registry=KNOWING).body
    assert (kept.attributes, kept.result.type) == (original.attributes, original.result.type)
    assert added.string("note") == "new"
    assert origin_of(read_bytecode(rewritten, registry=KNOWING)).entries.versions == {"secret": 3}
    assert written(read_bytecode(rewritten)) == rewritten, "rewriting again must not grow the file"


def test_opaque_items_are_neither_printed_nor_mixed():
    first, second = (read_bytecode(secret_file(label)[1], label) for label in ("one", "two"))
    with pytest.raises(Error, match="secret"):
        spelled(first)
    first.body.append(second.body.first.detach())
    with pytest.raises(Error, match="both one and two"):
        written(first)


def test_unknown_properties_tie_a_file_to_its_version():
    module = read_bytecode((FIXTURES / "linalg_tosa.v6.mlirbc").read_bytes())
    with pytest.raises(Error, match="only format version 6"):
        written(module, 4)


def test_resources_of_every_kind_pass_between_text_and_bytecode():
    source = """
      "t.op"() {a = dense_resource<blob> : tensor<2xi16>, b = dense_resource<elided> : tensor<9xi8>} : () -> ()
      {-# dialect_resources: {builtin: {blob: "0x8000000001000200"}, t: {extra: "0x0400000007"}},
          external_resources: {tool: {flag: true, words: "a \\22b\\22", bytes: "0x10000000FF"}} #-}"""
    module = text.parse(source)
    data = written(module)
    assert spelled(read_bytecode(data)) == spelled(module)
    assert data.index(b"\1\0\2\0") % 128 == 0
    kinds = {named.name: type(named.value).__name__ for named in Tables(memoryview(data), "").external_resources}
    assert kinds == {"flag": "bool", "words": "str", "bytes": "Resource"}


def test_use_list_orders_are_kept_until_the_uses_change():
    data = (FIXTURES / "use_lists.v6.mlirbc").read_bytes()
    module = read_bytecode(data)
    # MLIR writes the orders that it finds in memory, so its own bytes show them.
    assert bytecode_of(parse_with_llvm24(written(module))) == bytecode_of(parse_with_llvm24(data))
    assert bytecode_of(parse_with_llvm24(written(module, 2))) != bytecode_of(parse_with_llvm24(data))
    orders = origin_of(module).orders
    value = next(iter(orders))
    user = next(iter(value.users))
    user.parent.insert(Operation("t.use", [value]), user)
    assert len(origin_of(read_bytecode(written(module))).orders) == len(orders) - 1
    assert "t.use" in printed(parse_with_llvm24(written(module)))


def test_lazy_loading_reads_a_body_only_when_it_is_used():
    source = """
      func.func @a() { "t.first"() : () -> ()  return }
      func.func @b() { "t.second"() {k = 77 : i8} : () -> ()  return }"""
    data = written(text.parse(source))
    assert spelled(read_bytecode(data, lazy=True)) == spelled(read_bytecode(data))
    tables = Tables(memoryview(data), "")
    damaged = bytearray(data)
    (number,) = (start for _, start, end, _ in tables.attributes if data[end - 1] == 77 and end - start == 3)
    damaged[number] = 0x7F
    first, second = read_bytecode(damaged, lazy=True).body
    assert first.body.first.name == "t.first" and first.body.first.parent_op is first
    for _ in range(2):
        with pytest.raises(Error, match="attribute code 63"):
            list(second.walk())


def test_an_op_is_read_in_the_layout_of_an_older_release():
    class Stable(Encoding):
        def has_stable_layout(self, op):
            return True

    def dialect(attributes, encoding):
        return registry().extended([Dialect("t", [OpDefinition("t.op", attributes=attributes)], encoding=encoding)])

    old = dialect("fastmath? value", Stable())
    module = text.parse('"t.op"() <{fastmath = 1, value = 2}> : () -> ()', registry=old)
    new = dialect("fastmath? roundingmode? unsignedCmp? value", DriftingEncoding())
    assert (
        read_bytecode(written(module, registry=old), registry=new).body.first.attributes == module.body.first.attributes
    )


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 9, 17])
def test_booleans_are_packed_as_mlir_packs_them(count):
    for values in (np.zeros(count, bool), np.ones(count, bool), np.arange(count) == 0, np.arange(count) % 3 == 1):
        module = Module({"t.bits": DenseElementsAttr.of(values)})
        real = parse_with_llvm23(written(module))
        assert printed(real, False) == printed(parse_with_llvm23(spelled(module)), False)
        assert read_bytecode(bytecode_of(real)).attributes == module.attributes


def test_shardy_attributes_are_spelled_as_mlir_spells_them():
    real = parse_with_llvm23("""
      sdy.mesh @mesh = <["x"=8, "y"=2, "z"=2]>
      sdy.mesh @one = <[], device_ids=[3]>
      func.func @f(%x: tensor<8x8xf32>
          {sdy.sharding = #sdy.sharding<@mesh, [{"x":(2)2, ?}p1, {?}], replicated={"y"}>}) {
        %0 = sdy.sharding_constraint %x <mesh<["a"=2]>, [{"a"}, {}]> : tensor<8x8xf32>
        %1 = stablehlo.custom_call @f(%0) {sdy.sharding_rule = #sdy.op_sharding_rule<([ij, k])->([ij, k])
          {i=2, j=4, k=8} need_replication={k}, custom>} : (tensor<8x8xf32>) -> tensor<8x8xf32>
        %2 = sdy.manual_computation(%1) in_shardings=[<@mesh, [{"y"}, {}]>] out_shardings=[<@mesh, [{"y"}, {}]>]
            manual_axes={"y"} (%part: tensor<4x8xf32>) { sdy.return %part : tensor<4x8xf32>
        } : (tensor<8x8xf32>) -> tensor<8x8xf32>
        return
      }""")
    module = read_bytecode(bytecode_of(real))
    for spelling in (spelled(module), text.print_module(module)):
        assert printed(parse_with_llvm23(spelling), False) == printed(real, False)
    assert printed(parse_with_llvm23(written(module))) == printed(real)


def test_a_value_from_outside_the_module_is_refused():
    module = Module()
    module.body.append(Operation("t.use", Operation("t.stray", (), [text.parse_type("i1")]).results))
    with pytest.raises(Error, match=r"'t\.use' uses a value that is not defined"):
        written(module)
