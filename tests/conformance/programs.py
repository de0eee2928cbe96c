"""Making small modules whose public function is `main`."""

import jax
import numpy as np

from befit.dialects import func, registry
from befit.dialects.stablehlo.builder import Hlo
from befit.formats import text
from befit.ir import Module, Value
from befit.ir.dtypes import type_of
from befit.ir.verifier import verify


def built(body, *arguments):
    """`body(hlo, *values)` writes the function, for arguments of these arrays' types."""
    module = Module()
    main = module.body.append(func.create("main", [type_of(np.asarray(x)) for x in arguments]))
    results = body(Hlo(main.body), *main.body.arguments)
    func.return_(Hlo(main.body), [results] if isinstance(results, Value) else results)
    func.retype(main)
    return module


def parsed(source):
    module = text.parse(source, "model.mlir")
    verify(module, registry())
    return module


def traced(function, *arguments):
    """The module that JAX makes of a function, and what XLA computes for the arguments."""
    with jax.enable_x64():
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        return parsed(lowered.as_text()), [np.asarray(x) for x in jax.tree.leaves(lowered.compile()(*arguments))]


def assert_same(actual, expected, tolerance=0):
    """Equal in type, shape and, up to a relative tolerance, in value. Exact floats agree in the sign of zero too."""
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for x, y in zip(actual, expected):
        if x.dtype.kind in "biu":
            np.testing.assert_array_equal(x, y)
            continue
        x, y = x.astype(np.complex128), y.astype(np.complex128)
        scale = np.abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance * scale)
        if not tolerance:
            np.testing.assert_array_equal(np.signbit(x.real[y == 0]), np.signbit(y.real[y == 0]))
