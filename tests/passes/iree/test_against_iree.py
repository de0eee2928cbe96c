"""Our passes against what IREE's gave on its own tests and on our probes."""

import re
import shutil
import subprocess

import pytest

from befit.formats.text import parse, print_module
from tests.passes.iree.forms import after, assert_same, normal_form

PROPAGATE = ["iree-util-propagate-subranges"]
DEFECTS = {"global_indirect", "global_initial_value", "size_query_twice", "unreachable_block", "unreachable_branch"}
"""Where IREE is wrong. `test_propagate_subviews.py` has the right answers."""


def cases(path):
    return re.split(r"^// -----$", path.read_text(), flags=re.MULTILINE)


def by_function(path):
    return {tuple(re.findall(r"^ *util.func (?:\w+ )?@(\w+)", case, re.MULTILINE)): case for case in cases(path)}


@pytest.mark.parametrize(
    ("stem", "name", "count"),
    [
        ("today/propagate_subviews", "iree-stream-propagate-subviews", 7),
        ("today/propagate_subranges", "iree-util-propagate-subranges", 14),
        ("today/simplify_global_accesses", "iree-util-simplify-global-accesses", 8),
        ("today/patterns", "iree-util-apply-patterns", 9),
        ("today/fuse_globals", "iree-util-fuse-globals", 5),
        ("today/ipo", "iree-util-ipo", 20),
        ("2022/propagate_subviews", "iree-stream-propagate-subviews{expand-public}", 6),
    ],
)
def test_lit_tests(corpora, stem, name, count):
    sources, outputs = (cases(corpora / f"subviews/{stem}{suffix}") for suffix in (".mlir", ".out.mlir"))
    assert len(sources) == len(outputs) == count
    for source, output in zip(sources, outputs):
        assert_same(after([name], source), output)


def test_fold_globals(corpora):
    """IREE could not read the two cases with an inlining policy, so its output lacks them."""
    sources = [case for case in cases(corpora / "subviews/today/fold_globals.mlir") if "inlining_policy" not in case]
    outputs = [case for case in cases(corpora / "subviews/today/fold_globals.out.mlir") if case.strip()]
    for source, output in zip(sources, outputs, strict=True):
        assert_same(after(["iree-util-fold-globals"], source), output)


@pytest.mark.parametrize("name", ["iree-stream-fold-subviews", "canonicalize"])
def test_resource_folding(corpora, name):
    sources, outputs = (by_function(corpora / f"subviews/today/resource_folding{x}.mlir") for x in ("", ".out"))
    chosen = [key for key in sources if re.search("Subview|ResourceSizeOp$", key[0])]
    assert len(chosen) == 8
    for key in chosen:
        assert_same(after([name], sources[key]), outputs[key])


@pytest.mark.parametrize("era", ["today", "2022"])
def test_both_forms_of_the_output_are_one_program(corpora, era):
    custom, generic = (cases(corpora / f"subviews/{era}/propagate_subviews.out{x}.mlir") for x in ("", ".generic"))
    for first, second in zip(custom, generic, strict=True):
        assert normal_form(parse(first)) == normal_form(parse(second))


def test_probes(corpora):
    probes = sorted((corpora / "subviews/probes").glob("*.today.out.mlir"))
    compared = [path for path in probes if path.name.partition(".")[0] not in DEFECTS]
    assert len(compared) == 14
    for path in compared:
        source = path.with_name(path.name.replace(".out", "")).read_text()
        assert_same(after(PROPAGATE, source), path.read_text())


@pytest.mark.parametrize("probe", ["global_initializer", "global_name_clash", "private_call", "public_signature"])
def test_probes_after_the_clean_ups(corpora, probe):
    names = ("simplify-global-accesses", "apply-patterns", "fold-globals", "fuse-globals", "ipo")
    passes = [*PROPAGATE, "canonicalize", "cse", *(f"iree-util-{name}" for name in names)]
    source, cleaned = ((corpora / f"subviews/probes/{probe}.today{x}.mlir").read_text() for x in ("", ".cleaned"))
    assert_same(after(passes, source), cleaned)


def test_every_probe_gives_valid_ir(corpora):
    probes = sorted((corpora / "subviews/probes").glob("*.2022.mlir"))
    assert len(probes) == 19
    for path in probes:
        for passes in (PROPAGATE, ["iree-stream-propagate-subviews{expand-public}"]):
            assert normal_form(after(passes, path.read_text()))


@pytest.mark.skipif(not shutil.which("iree-opt"), reason="needs iree-opt")
@pytest.mark.parametrize("generic", [False, True])
def test_iree_accepts_our_output(corpora, generic):
    probes = sorted((corpora / "subviews/probes").glob("*.today.mlir"))
    assert len(probes) == 20
    text = "\n// -----\n".join(print_module(after(PROPAGATE, path.read_text()), generic=generic) for path in probes)
    result = subprocess.run(["iree-opt", "--split-input-file"], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("era", ["today", "2022"])
def test_the_layouts_of_the_ops(corpora, era):
    """The last function of each file is about lists, which are another dialect's."""
    custom, generic = ((corpora / f"subviews/layouts/ops.{era}{x}.mlir").read_text() for x in ("", ".generic"))
    module = parse(generic)
    module.body.last.erase()
    assert normal_form(after([], print_module(module))) == normal_form(parse(custom.rpartition(".func @lists")[0][:-4]))
