import contextlib
import random
import warnings

import numpy as np
import pytest

from befit import Error, KernelRegistry
from befit.formats import text
from befit.formats.bef.attributes import CompilationUnit
from befit.formats.bef.disassembler import disassemble
from befit.formats.bef.emitter import emit
from befit.formats.bef.layout import Section, frame
from befit.formats.bef.reader import BefFile
from befit.runtime.executor import Executable
from tests.formats.bef.programs import EVERYTHING, RandomProgram, to_bef, to_text


def callees(data):
    file = BefFile(data)
    return [kernel.functions for function in file.functions for kernel in file.body(function).kernels]


def registry(seen):
    def attributes(*, a: list[int], b: list, c: np.ndarray, d: CompilationUnit, e: str, f: bool) -> None:
        seen.append((a, b, c.tolist(), d.root, d.nested, e, f))

    def copy(value: int, *, tag: list[int]) -> int:
        return value if tag == [1, 2] else -1

    kernels = KernelRegistry()
    kernels.add("outside", lambda x: x + 1)
    kernels.add("test.attributes", attributes)
    kernels.add("test.copy", copy)
    return kernels


@pytest.mark.parametrize("strip_again", [False, True])
@pytest.mark.parametrize("strip", [False, True])
def test_a_disassembled_program_does_the_same(strip, strip_again):
    seen, first = [], to_bef(EVERYTHING, strip)
    for data in (first, to_bef(to_text(first), strip_again)):
        assert Executable(BefFile(data), registry(seen)).functions["main"](True, 4) == (8, None)
    assert seen == [([1, 2], ["s", [1.5], (2, -1), 8], [[1, 2]], "unit", ("kernel",), "text", True)] * 2


def test_a_full_file_comes_back_as_the_same_bytes():
    data = to_bef(EVERYTHING)
    assert to_bef(to_text(data, locations=True)) == data


def test_several_references_and_a_region_on_one_op():
    data = to_bef("""func.func @f() { tfrt.return }
        func.func @g() { "test.op"() ({ tfrt.return }) {a = @g, b = [@f, @g], callees = 1} : () -> () tfrt.return }""")
    assert "callees_0 = [@g, @f, @g]" in to_text(data)
    assert callees(to_bef(to_text(data))) == callees(data) == [(2, 0, 2, 1)]


def test_a_stripped_attribute_is_raw_and_keeps_its_place():
    names = [f"a{index:02}" for index in range(12)]
    entries = ", ".join(f"{name} = {index} : i8" for index, name in enumerate(names))
    data = to_bef(f'func.func @f() {{ %x = "test.op"() {{{entries}}} : () -> f32 tfrt.return }}', strip=True)
    with pytest.warns(UserWarning, match="is stripped"):
        printed = text.print_module(disassemble(data))
    assert 'attr10 = #tfrt.raw<offset = 10, alignment = 8, bytes = "0A">' in printed
    assert "-> none" in printed
    assert BefFile(to_bef(printed)).sections[1] == bytes(range(12))


def test_unknown_sections_are_skipped_with_a_warning():
    program = to_bef(EVERYTHING)
    leading = frame([Section(200, [bytes(6)])])  # of 8 bytes, so that all behind it stays aligned
    data = b"".join(frame([Section(11, [b"!"], 64)], after=[*leading, program[len(leading[0]) :]]))
    with pytest.warns(UserWarning, match="sections 200, 11"):
        assert text.print_module(disassemble(data)) == to_text(to_bef(EVERYTHING))


def test_a_type_that_does_not_parse_keeps_its_spelling():
    data = to_bef("func.func @f(%x: !my.type) { tfrt.return }").replace(b"!my.type", b"what <is")
    assert '!tfrt.unparsed<"what <is">' in to_text(data)
    assert BefFile(to_bef(to_text(data))).type_names == ["what <is"]


def test_a_unit_in_a_nested_module_comes_back_inside_it():
    inner = "module @b attributes {tfrt.compiled} { func.func @k() { func.return } }"
    main = 'func.func @f() { "test.op"() {unit = @a::@b::@k} : () -> () tfrt.return }'
    data = to_bef(f"module @a attributes {{tfrt.compiled}} {{ {inner} }} {main}")
    assert to_bef(to_text(data, locations=True)) == data


@pytest.mark.filterwarnings("ignore:.*no result depends on it")
@pytest.mark.parametrize("strip", [False, True])
def test_random_programs_go_round_and_run_alike(strip):
    for seed in range(40):
        program = RandomProgram(random.Random(seed), "test.copy")
        files = [to_bef(program.source, strip)]
        for generic in (False, True):
            files.append(to_bef(to_text(files[-1], locations=True, generic=generic), strip))
        assert files[1] == files[2], seed
        for data in files[:2]:
            main = Executable(BefFile(data), registry([])).functions["main"]
            for arguments in ((3, 5), (2**31 - 1, -2)):
                expected = program.expected(*arguments)
                with pytest.raises(Error, match="Divide by zero") if expected is None else contextlib.nullcontext():
                    assert main(*arguments) == expected, seed


def test_a_wrong_version_or_magic_is_refused():
    with pytest.raises(Error, match=r"x\.bef: BEF version 1 is not supported"):
        disassemble(b"\x0b\xef\x01" + to_bef("")[3:], "x.bef")
    with pytest.raises(Error, match="not a BEF file"):
        disassemble(b"module {}")


def mutate(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 1, 2, 5])):
        at = generator.randrange(len(data))
        match generator.randrange(12):
            case 0:
                del data[at : at + generator.choice([1, 4, len(data)])]
            case 1:
                data[at : at + 4] = b"\xff" * 4
            case 2 | 3 | 4:
                data[at] ^= 1 << generator.randrange(8)
            case _:
                data[at] = generator.choice([0, 1, 2, 3, 0x7F, 0x80, 0xFF, (data[at] + 1) % 256, (data[at] - 1) % 256])
        data = data or bytearray(1)
    return bytes(data)


def fuzz(original, seeds):
    """Any outcome but success or a `befit.Error` escapes. Gives how many files were loaded and disassembled."""
    loaded = disassembled = 0
    for seed in seeds:
        data = mutate(original, random.Random(seed))
        with contextlib.suppress(Error):
            Executable(BefFile(data), registry([]))
            loaded += 1
        try:
            printed = to_text(data, locations=True)
        except Error:
            continue
        module = text.parse(printed)  # what was disassembled must parse
        disassembled += 1
        with contextlib.suppress(Error):
            emit(module)
    return loaded, disassembled


@pytest.mark.parametrize("strip", [False, True])
def test_damaged_files_load_or_give_an_error(strip):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded, disassembled = fuzz(to_bef(EVERYTHING, strip), range(1000))
    assert 50 < loaded < 800
    assert 50 < disassembled < 800
