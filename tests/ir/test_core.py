import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from befit import Error
from befit.formats.text import parse, print_module
from befit.ir import (
    F32,
    I1,
    I8,
    UI8,
    Block,
    Builder,
    CallSiteLocation,
    DenseElementsAttr,
    FileLocation,
    FloatAttr,
    IntegerAttr,
    NameLocation,
    Operation,
    StringAttr,
    TensorType,
)
from befit.ir.rewriting import Rules

NESTED = """
%a = "t.source"() : () -> i32
%b = "t.outer"(%a) ({
  "t.jump"()[^later] : () -> ()
^earlier:
  "t.use"(%c, %a) : (i32, i32) -> ()
^later:
  %c = "t.define"() : () -> i32
  "t.jump"()[^earlier] : () -> ()
}) : (i32) -> i32
"""


def test_equal_fields_give_one_object():
    assert TensorType((2, 3), F32) is TensorType(shape=(2, 3), element=F32, encoding=None)
    assert pickle.loads(pickle.dumps(TensorType((2,), F32))) is TensorType((2,), F32)
    assert FloatAttr.of(0.0) is not FloatAttr.of(-0.0)
    with pytest.raises(AttributeError):
        F32.name = "f64"
    with pytest.raises(TypeError, match="takes the fields shape, element, encoding"):
        TensorType((2,))


def test_an_unused_attribute_is_released():
    watcher = weakref.ref(StringAttr("held by nothing else"))
    gc.collect()
    assert watcher() is None


def test_integers_wrap_into_their_type():
    assert [IntegerAttr.wrapping(255, type).value for type in (I8, UI8, I1)] == [-1, 255, 1]


def test_dense_elements_find_splats_and_do_not_copy_large_arrays():
    assert DenseElementsAttr.of(np.ones((3, 2), np.float32)).is_splat
    large = np.arange(100_000, dtype=np.float32)
    assert np.shares_memory(DenseElementsAttr.of(large).array, large)


def test_a_location_gives_the_innermost_line():
    inner, outer = FileLocation("model.py", (7, 3)), FileLocation("main.py", (1, 1))
    assert str(NameLocation("tanh", CallSiteLocation(inner, outer))) == "model.py:7:3"
    assert str(CallSiteLocation(NameLocation("library"), outer)) == "main.py:1:1"


def test_a_missing_attribute_is_an_error_at_the_op():
    with pytest.raises(Error, match=r"f\.py:2:1: 't\.op' needs an attribute 'size'"):
        Operation("t.op", location=FileLocation("f.py", (2, 1))).integer("size")


def test_a_clone_shares_nothing_even_with_forward_references():
    module = parse(NESTED)
    copy = module.clone()
    assert print_module(copy) == print_module(module)
    originals = {result for op in module.walk() for result in op.results}
    assert not originals & {operand for op in copy.walk() for operand in op.operands}


def test_erasing_an_op_drops_the_uses_inside_it():
    source, outer = parse(NESTED).body
    assert outer.captures() == [source.result]
    outer.erase()
    assert not source.result.users


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 50))))
def test_a_block_behaves_as_a_list(edits):
    block, expected = Block(), []
    for inserts, at in edits:
        if inserts or not expected:
            at %= len(expected) + 1
            expected.insert(at, block.insert(Operation("t.op"), [*expected, None][at]))
        else:
            expected.pop(at % len(expected)).erase()
    assert list(block) == expected == list(reversed(block))[::-1]


def test_rules_run_until_none_matches_and_dead_ops_go():
    chain = "".join(f'%{n + 1} = "t.not"(%{n}) : (i1) -> i1\n' for n in range(7))
    module = parse(f'%0 = "t.source"() : () -> i1\n{chain}"t.sink"(%7) : (i1) -> ()')
    rules = Rules()

    @rules.on("t.not")
    def cancel(builder, op):
        inner = op.operands[0].producer
        return inner.operands[0] if inner.name == "t.not" else None

    rules.apply(module, Builder, lambda op: True)
    assert [op.name for op in module.body] == ["t.source", "t.not", "t.sink"]
