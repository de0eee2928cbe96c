"""A program with one number changed is either refused, or runs as the reference interpreter says."""

import random
import re

import numpy as np
import pytest

import befit
from befit.dialects import func
from befit.formats.text import print_module
from befit.importers import import_model
from befit.ir.dtypes import dtype_of
from befit.ir.symbols import symbols_of
from tests.conformance.engines import interpreted, native
from tests.conformance.programs import assert_same, parsed, traced
from tests.conformance.test_programs import PROGRAMS

NUMBER = re.compile(r"(?<![%\w^#.+-])-?\d+(?=[,\]>} x])")


@pytest.mark.parametrize("name", ["batched gather", "batched scatter", "dilated convolution", "pooling gradient"])
def test_a_changed_number(name):
    original, _ = traced(*PROGRAMS[name])
    original.attributes.clear()
    source, choices, refused = print_module(original, generic=True), random.Random(0), 0
    for number in choices.sample(list(NUMBER.finditer(source)), 25):
        changed = source[: number.start()] + str(choices.choice([-1, 0, 1, 2, 7])) + source[number.end() :]
        try:
            module = parsed(changed)
            types = func.type_of(symbols_of(module)["main"]).inputs
            arguments = [np.resize([3, -1, 9, 0, 2], type.shape).astype(dtype_of(type.element)) for type in types]
            actual = native(module, arguments)
        except befit.Error as error:
            assert str(error).startswith("model.mlir:")
            refused += 1
        else:
            assert_same(actual, interpreted(import_model(module), arguments), tolerance=1e-6)
    assert 0 < refused < 25
