import json
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import befit
from befit import limits
from befit.dialects import func
from befit.formats.text import parse, print_module
from tests.models import befit_command

PASS = "tf-saved-model-to-iree-abi"
SOUND = [
    "single",
    "multi_result",
    "list_result",
    "one_tuple_result",
    "dict_in_out",
    "tuple_arg",
    "deep_nest",
    "no_args",
    "no_results",
    "odd_keys",
    "counter",
    "mlp_serve",
    "mlp_signature",
    "named_flat",
]
V = ["ndarray", "f32", 1, 2]
UNRANKED = ["ndarray", "f32", None]
DTYPES = [["ndarray", name, 1, 2] for name in ("i1", "i8", "ui8", "i64", "f16", "bf16", "f64", "complex<f32>")]
REPAIRED = {
    "dtypes": (DTYPES, ["stuple", *DTYPES]),
    "unranked": ([UNRANKED], UNRANKED),
    "sparse_list_arg": ([["slist", V, None, V]], V),
    "sparse_list_arg_far": ([["slist", None, None, None, V, None, V]], V),
    "sparse_nested_result": ([V], ["stuple", V, ["stuple", V, None, V]]),
    "sparse_root_arg": ([V, None, V], V),
    "sparse_root_result": ([V], ["stuple", V, None, V]),
    "named_nested_dict": ([["named", "opts", ["sdict", ["a", V], ["b", V]]]], V),
    "named_nested_list": ([["named", "ws", ["slist", V, V]]], V),
}


def wrapped(text):
    befit.run_passes(module := parse(text), [PASS])
    return print_module(module)


def wrapped_pair(corpora, name):
    status, out, err = befit_command("opt", corpora / f"abi/pairs/{name}.before.generic.mlir", "-p", PASS)
    assert (status, err) == (0, "")
    return out


def records(text):
    wrappers = [function for function in func.functions(parse(text)) if "iree.abi" in function.attributes]
    return {func.name_of(wrapper): wrapper.string("iree.abi") for wrapper in wrappers}


def identity(argument_paths, result_paths=None, name="g", exported=("f",), attributes=""):
    """A function that returns its arguments, one for each path."""

    def marked(path):
        return "tensor<2xf32>" + ("" if path is None else f" {{tf_saved_model.index_path = {json.dumps(path)}}}")

    result_paths = [[at] for at in range(len(argument_paths))] if result_paths is None else result_paths
    values = [f"%x{at}" for at in range(len(result_paths))]
    return f"""
        func.func @{name}({", ".join(f"%x{at}: {marked(path)}" for at, path in enumerate(argument_paths))})
            -> ({", ".join(map(marked, result_paths))})
            attributes {{tf_saved_model.exported_names = {json.dumps(exported)}{attributes}}} {{
          "func.return"({", ".join(values)}) : ({", ".join(["tensor<2xf32>"] * len(values))}) -> ()
        }}"""


@pytest.mark.parametrize("name", SOUND)
def test_sound_pairs_match_iree(corpora, name):
    ours = wrapped_pair(corpora, name)
    assert records(ours) == json.loads((corpora / "abi/abi_strings.json").read_text())[name]
    assert ours == print_module(parse((corpora / f"abi/pairs/{name}.after.generic.mlir").read_text()))
    wrapper = re.compile(r"^  func\.func @.*?^  }", re.S | re.M)
    assert wrapper.findall(ours) == wrapper.findall((corpora / f"abi/pairs/{name}.after.mlir").read_text()) != []


@pytest.mark.parametrize("name", REPAIRED)
def test_defects_are_repaired(corpora, name):
    arguments, result = REPAIRED[name]
    record = records(wrapped_pair(corpora, name))["f"]
    assert json.loads(record) == {"a": arguments, "r": [result], "v": 1}


def test_passes_the_checks_of_iree(corpora):
    source = corpora / "abi/saved_model_to_iree_abi.mlir"
    status, out, _ = befit_command("opt", source, "-p", PASS, "--split-input-file")
    check = subprocess.run([sys.executable, "-m", "filecheck", source], input=out, text=True, capture_output=True)
    assert (status, check.returncode, check.stderr) == (0, 0, "")


def test_gaps_and_nested_keywords_can_be_called():
    text = identity([["opts", "b"], [2, 1], ["opts", "a", 0], [0]], [[0], [2, "k"], [3, 2], [3, 0]])
    a, b, c, d = np.arange(8, dtype=np.float32).reshape(4, 2)
    result = befit.compile(text.encode())(d, None, [None, b], opts={"a": [c], "b": a})
    np.testing.assert_equal(result, (a, None, {"k": b}, (d, None, c)))


def test_callers_follow_a_renamed_function():
    caller = "func.func @caller(%x: tensor<2xf32>) { %y = call @f(%x) : (tensor<2xf32>) -> tensor<2xf32>\nreturn }"
    text = wrapped(identity([[0]], name="f") + caller)
    assert "func.func private @f__ireesm(" in text
    assert re.findall(r"call @(\w+)", text) == ["f__ireesm"] * 2


def test_several_exported_names_share_a_function():
    text = wrapped(identity([[0]], exported=["one", "two"]))
    assert list(records(text)) == ["one", "two"]
    assert re.findall(r"call @(\w+)", text) == ["g"] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (identity([[0], None]), "argument 1 has no 'tf_saved_model.index_path'"),
        (identity([[0]], [None]), "result 0 has no"),
        (identity([[0], [0]]), "conflicting index paths: [0] on argument 0 and [0] on argument 1"),
        (identity([[0, 1], [0]]), "[0, 1] on argument 0 and [0] on argument 1"),
        (identity([[0], [1]], [[0], ["a"]]), '[0] on result 0 and ["a"] on result 1'),
        (identity([[]]), "empty index path"),
        (identity([[-1]]), "neither a position nor a key"),
        (identity([[10**12]]), "skip more than"),
        (identity([[0] * (limits.STRUCTURE_DEPTH + 1)]), "nests its argument 0"),
        (identity([[0]]) + identity([[0]], name="h"), "exported as 'f', as is @g"),
        (identity([[0]], attributes=', befit.structure = "{"'), "malformed"),
        (identity([[0]], attributes=r', befit.structure = "{\22a\22: [], \22r\22: []}"'), "each argument exactly once"),
    ],
    ids=lambda value: "" if "func.func" in value else value,
)
def test_bad_paths_are_an_error_on_the_function(text, message):
    with pytest.raises(befit.Error, match=r"<text>:\d+:\d+: 'func.func' .*" + re.escape(message)):
        wrapped(text)


def containers(children):
    return st.lists(children, min_size=1, max_size=3) | st.dictionaries(
        st.text("aB_", max_size=2), children, min_size=1
    )


def paths_of(tree, path=()):
    if tree is None:
        return [path]
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [found for step, child in children for found in paths_of(child, (*path, step))]


def record_of(tree):
    if isinstance(tree, dict):
        return ["sdict", *([key, record_of(tree[key])] for key in sorted(tree))]
    return V if tree is None else ["slist", *map(record_of, tree)]


@settings(max_examples=40)
@given(st.recursive(st.none(), containers, max_leaves=8), st.randoms())
def test_any_tree_is_rebuilt_from_its_paths_in_any_order(tree, random):
    random.shuffle(paths := paths_of([tree]))
    assert json.loads(records(wrapped(identity(paths, [])))["f"])["a"] == [record_of(tree)]
