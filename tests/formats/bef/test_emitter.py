import mmap

import pytest

from befit import Error
from befit.formats import text
from befit.formats.bef.emitter import emit
from befit.formats.bef.layout import Section, frame, vbr
from befit.formats.bef.reader import BefFile
from befit.ir import ArrayAttr, CallSiteLocation, FileLocation
from tests.formats.bef.programs import EVERYTHING, to_bef

COMPILED = "module @m attributes {tfrt.compiled} { func.func @k() { func.return } }"


def in_main(line):
    return f"func.func @main(%x: i32) {{\n{line}\ntfrt.return }}\n{COMPILED}"


def with_attribute(value):
    return in_main(f'"test.op"() {{a = {value}}} : () -> ()')


def test_the_smallest_files():
    assert vbr(0, 127, 300) == b"\x00\x7f\x82\x2c"
    assert to_bef("", strip=True).hex(" ") == "0b ef 00 00 00 01 00 02 02 00 03 02 00 04 02 00 05 00"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("-2 : i16", "feff"),
        ('"ab"', "02000000 6162"),
        ("[]", "00000000"),
        ("[1]", "cccccccc 01000000 0100000000000000"),
        ("[i32, !corert.string]", "02000000 0810"),
        ("#corert.shape<?>", "cccccccc 08000c00 14000000 01000000 ffffffffffffffff"),
        ("dense<7> : tensor<2xi8>", "cccccccc 08061c00 1e000000 1c000000 02000000 01000000 0200000000000000 0707"),
        ('[true, "a"]', "04001400 1d000000 02000000 15000000 18000000 0501 cc10 01000000 61"),
    ],
)
def test_attribute_layout(value, stored):
    assert bytes(BefFile(to_bef(with_attribute(value))).sections[1]) == bytes.fromhex(stored)


def test_properties_count_as_attributes():
    spelled = (f'"test.op"() {form} : () -> () loc(unknown)' for form in ("<{b = 1}> {a = 2}", "{a = 2, b = 1}"))
    assert len({to_bef(in_main(line)) for line in spelled}) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (in_main('"test.op"() ({ "test.use"(%x) : (i32) -> () tfrt.return }) : () -> ()'), "outer region"),
        (in_main('"test.op"(%y) : (i32) -> () %y = tfrt.constant.i32 1'), "defined later"),
        (in_main('"test.op"() ({ tfrt.return ^next: tfrt.return }) : () -> ()'), "2 blocks"),
        (in_main('"test.op"() ({}) : () -> ()'), "0 blocks"),
        (in_main('"test.op"() ({ "test.end"() : () -> () }) : () -> ()'), "needs 'tfrt.return'"),
        (in_main("tfrt.return"), "in the middle"),
        (in_main("tfrt.call @main() : () -> ()"), r"needs @main to have the type \(\) -> \(\)"),
        (in_main('"test.op\\00"() : () -> ()'), "NUL|null"),
        (in_main('"test.op"() {"a\\00b" = 1} : () -> ()'), "NUL"),
        (
            in_main('"test.op"() : () -> () loc("test.mlir":2:1) "test.op"() : () -> () loc("\\00"("test.mlir":2:1))'),
            "NUL",
        ),
        ("\nfunc.func private @main()", "no body"),
        ("\nfunc.func @main() { func.return }", "needs 'tfrt.return'"),
        ("\nfunc.func @main() attributes {tfrt.native} { tfrt.return }", "cannot have a body"),
        ("\nfunc.func @f(%x: i32) -> i32 attributes {tfrt.sync} { tfrt.return %x : i32 }", "return an argument"),
        (
            "\nfunc.func @f() -> (i1, i1) attributes {tfrt.sync} {"
            "%x = tfrt.constant.i1 1 tfrt.return %x, %x : i1, i1 }",
            "one value twice",
        ),
        ("func.func @f() { tfrt.return }\nfunc.func @f() { tfrt.return }", "redefines @f"),
        ('\n"test.op"() : () -> ()', "at the top"),
        (with_attribute("@missing"), "@missing is not defined"),
        (with_attribute("[@main, @missing]"), "@missing is not defined"),
        (with_attribute("@m"), "@m is not a function"),
        (with_attribute("@m::@missing"), "not defined in a tfrt.compiled module"),
        (with_attribute("[@m::@k]"), "only flat references"),
        (with_attribute("[@main, 1]"), "only flat references"),
        (with_attribute("[1, @main]"), "symbol reference in a mixed"),
        (with_attribute("unit"), "UnitAttr"),
        (with_attribute("{b = 1}"), "DictionaryAttr"),
        (with_attribute("array<i32: 1>"), "DenseArrayAttr"),
        (with_attribute('[1, "s", unit]'), "UnitAttr"),
        (with_attribute("1 : i7"), "number of type i7"),
        (with_attribute("1 : index"), "number of type index"),
        (with_attribute("dense<1> : tensor<2xindex>"), "tensor of index"),
        (with_attribute('dense<"s"> : tensor<2x!corert.string>'), "DenseStringsAttr"),
        (with_attribute("dense<1> : tensor<100000x100000xi8>"), "4 GB"),
        (with_attribute("tensor<2xf32>"), "not a dtype"),
        (with_attribute("#corert.shape<2xa>"), "not a shape"),
        (with_attribute("[" + '"", ' * 16380 + '""]'), "16,381 elements"),
    ],
    ids=lambda value: value[:30],
)
def test_what_bef_cannot_hold_is_refused_at_the_op(source, message):
    with pytest.raises(Error, match=rf"^test\.mlir:2:\d+: .*({message})"):
        to_bef(source)


def test_the_largest_mixed_array_reads_back():
    file = BefFile(to_bef(with_attribute("[" + '"", ' * 16379 + '"z"]')))
    assert file.attribute(0).value == [""] * 16379 + ["z"]


@pytest.mark.parametrize(
    ("copies", "message"), [(1, "nested more than 100 deep"), (2, "more than 10,000,000 elements")]
)
def test_arrays_that_nest_or_multiply_too_far_are_refused(copies, message):
    module, array = text.parse(with_attribute("[]")), ArrayAttr(())
    for _ in range(150):
        array = ArrayAttr((array,) * copies)
    module.body.first.body.first.attributes["a"] = array
    with pytest.raises(Error, match=message):
        emit(module)


def test_a_location_that_doubles_at_each_level_is_refused():
    module, location = text.parse(in_main("")), FileLocation("a.py", (1, 1))
    for _ in range(60):
        location = CallSiteLocation(location, location)
    module.body.first.location = location
    with pytest.raises(Error, match="location of more than"):
        emit(module)


def test_extra_sections_are_aligned_and_not_copied(tmp_path):
    program, size = emit(text.parse(EVERYTHING)), 5 << 30
    with open(tmp_path / "large.bef", "wb+") as file:
        file.truncate(size)
        weights = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        *head, last = frame([Section(11, [b"a", b"b"]), Section(12, [weights], 64)], after=[program])
        assert last is weights
        file.truncate(size + file.write(b"".join(head)))
        read = BefFile(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    assert (read.sections[11], len(read.sections[12]), read.section_offsets[12] % 64) == (b"ab", size, 0)


@pytest.mark.parametrize(("threshold", "stream_count"), [(10, 3), (60, 3), (1000, 1)])
def test_costly_independent_work_gets_streams_of_its_own(threshold, stream_count):
    launches = "".join(f'%{name} = "befit.launch"() {{_tfrt_cost = 60}} : () -> i32\n' for name in "abc")
    source = f"""func.func @main() -> (i32, i32, i32) attributes {{tfrt.cost_threshold = {threshold}}} {{
        {launches} tfrt.return %a, %b, %c : i32, i32, i32 }}"""
    file = BefFile(to_bef(source))
    assert len({kernel.stream for kernel in file.body(file.functions[0]).kernels}) == stream_count
