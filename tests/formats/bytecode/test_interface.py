"""The reader and writer that a dialect gets, and its versions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from befit import Error
from befit.dialects import registry
from befit.formats.bytecode import read_bytecode
from befit.ir import F32, UNIT, Attribute, Dialect, DialectAttr, IntegerAttr, Module, StringAttr
from befit.ir.encoding import Encoding
from befit.ir.rare_attributes import Resource
from tests.support.mlir import written

WORDS = st.integers(0, 2**64 - 1)


class Probe(Attribute):
    pass


def passed(write, read, version=None):
    """What `read` gets from what `write` wrote."""
    got = []

    class Probing(Encoding):
        def write_attribute(self, attribute, writer):
            if attribute is Probe():
                writer.byte(0)
                write(writer)

        def read_attribute(self, reader):
            reader.byte()
            got.append(read(reader))
            return Probe()

    Probing.version = version
    dialects = registry().extended([Dialect("probe", encoding=Probing())])
    read_bytecode(written(Module({"probe.value": Probe()}), registry=dialects), "probe.mlirbc", dialects)
    return got[0]


@pytest.mark.parametrize(
    ("method", "values"),
    [
        ("unsigned", WORDS | st.sampled_from([2**bits + offset for bits in range(7, 64, 7) for offset in (-1, 0)])),
        ("signed", st.integers(-(2**63), 2**63 - 1)),
        ("boolean", st.booleans()),
        ("double", st.floats(allow_nan=False)),
        ("string", st.binary().map(lambda data: data.decode(errors="surrogateescape"))),
        ("blob", st.binary()),
        ("optional_attribute", st.sampled_from([None, UNIT, StringAttr("x")])),
        ("type", st.just(F32)),
    ],
)
@given(data=st.data())
def test_each_method_reads_what_its_twin_wrote(method, values, data):
    value = data.draw(values)
    assert passed(lambda writer: getattr(writer, method)(value), lambda reader: getattr(reader, method)()) == value


@given(st.integers(1, 200), st.integers(-(2**200), 2**200))
def test_bits_of_any_width(width, value):
    assert passed(lambda writer: writer.bits(value, width), lambda reader: reader.bits(width)) == value % 2**width


@given(st.integers(0, 400), st.dictionaries(st.integers(0, 399), WORDS))
def test_sparse_arrays(length, nonzero):
    values = tuple(nonzero.get(index, 0) for index in range(length))
    assert passed(lambda writer: writer.sparse_array(values), lambda reader: reader.sparse_array(length)) == values


@pytest.mark.parametrize(
    ("values", "is_sparse"),
    [([0] * 255 + [1], True), ([0] * 256 + [1], False), ([1, 1, 0, 0], True), ([1, 1, 1, 0], False), ([], True)],
)
def test_when_an_array_is_written_sparse(values, is_sparse):
    def read(reader):
        flag = reader.flagged()[1]
        reader.take(reader.left)
        return flag

    assert passed(lambda writer: writer.sparse_array(values), read) is is_sparse


def test_lists_flags_resources_and_versions():
    def write(writer):
        writer.list([(5, True), (0, False)], lambda pair: writer.flagged(*pair))
        writer.resource(Resource("table", memoryview(b"abc"), 8))
        writer.unsigned(writer.dialect_version("probe"))

    def read(reader):
        pairs, resource, version = reader.list(reader.flagged), reader.resource(), reader.unsigned()
        return pairs, bytes(resource.data), version, reader.dialect_version("probe"), reader.format_version

    assert passed(write, read, version=4) == (((5, True), (0, False)), b"abc", 4, 4, 6)


def test_errors_carry_the_offset_and_the_table():
    with pytest.raises(Error, match=r"probe.mlirbc: byte \d+, in the attribute table: .*IntegerAttr, got UnitAttr"):
        passed(lambda writer: writer.attribute(UNIT), lambda reader: reader.attribute_of(IntegerAttr))
    with pytest.raises(Error, match="1 bytes are left over"):
        passed(lambda writer: writer.byte(1), lambda reader: None)


def versioned(number, upgrades):
    class Versioned(Encoding):
        version = number

        def upgrade(self, module, version):
            upgrades.append(version)

    return registry().extended([Dialect("mine", encoding=Versioned())])


@pytest.mark.parametrize(("stored", "expected"), [(None, [None]), (1, [1]), (2, [])])
def test_the_upgrade_runs_only_on_older_files(stored, expected):
    module, upgrades = Module({"mine.declined": DialectAttr("mine", "thing<1>")}), []
    data = written(module, registry=versioned(stored, []))
    assert b"#mine.thing<1>" in data
    assert read_bytecode(data, registry=versioned(2, upgrades)).attributes == module.attributes
    assert upgrades == expected


def test_a_newer_version_is_refused_by_name_even_after_a_stranger_rewrote_the_file():
    module = Module({"mine.declined": DialectAttr("mine", "thing<1>")})
    rewritten = written(read_bytecode(written(module, registry=versioned(3, []))))
    with pytest.raises(Error, match="version 3 of the dialect 'mine', but the newest known is 2"):
        read_bytecode(rewritten, registry=versioned(2, []))
    with pytest.raises(Error, match="format version 0 cannot hold the version of the dialect 'mine'"):
        written(module, 0, versioned(3, []))
