"""Decides whether a result is right.

The tolerance is the test's own. Stored sums, products and FFTs carry the rounding of one order of evaluation, so
there it also passes to be as near the float64 answer as the stored value is, plus that tolerance, or within the
rounding bound of a reordered sum.
"""

import ml_dtypes
import numpy as np

from befit import reference
from befit.dialects import func
from befit.ir import F64, ComplexType, DenseElementsAttr, FloatType, TensorType
from befit.ir.dtypes import dtype_of
from befit.reference.numbers import kind, total_order, widen

_SUMS_AND_PRODUCTS = {"add", "convolution", "dot_general", "fft", "multiply"}
_EXACT = {
    "broadcast_in_dim", "compare", "concatenate", "constant", "convert", "pad", "reduce", "reduce_window", "reshape",
    "reverse", "scatter", "select_and_scatter", "slice", "transpose",
}  # fmt: skip


def verdict(case, results):
    """None if every check passes, or else what is wrong."""
    for index, (check, actual) in enumerate(zip(case.checks, results, strict=True)):
        expected = check.expected
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"result {index} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        passes = _within_tolerance(check, _parts(actual), _parts(expected))
        if not passes.all() and kind(actual.dtype) in ("float", "complex") and _only_sums_and_products(case):
            with np.errstate(all="ignore"):
                passes |= _rounded_no_worse(case, index, _parts(actual))
        if not passes.all():
            at = tuple(np.argwhere(~passes)[0].tolist())[:-1]
            return f"result {index} has {actual[at]} at {list(at)}, not {expected[at]} ({(~passes).sum()} differ)"
    return None


def is_only_rounding(case, results):
    """What a known failure must still meet: at most 4 times as far from float64 as the stored value, plus 8 ULP."""
    exact = reference.run(_in_float64(case.module), "main", case.arguments)
    for result, check, truth in zip(results, case.checks, exact, strict=True):
        with np.errstate(all="ignore"):
            own, stored = (np.nanmax(np.abs(widen(x) - truth) / np.abs(truth)) for x in (result, check.expected))
        if not own <= 4 * stored + 8 * float(ml_dtypes.finfo(result.dtype).eps):
            return False
    return np.array_equal(*(np.isnan(np.concatenate([widen(x).ravel() for x in xs])) for xs in (results, exact)))


def _parts(x):
    return np.stack([x.real, x.imag], -1) if kind(x.dtype) == "complex" else x[..., None]


def _within_tolerance(check, actual, expected):
    if kind(actual.dtype) != "float":
        return actual == expected
    with np.errstate(all="ignore"):
        x, y = widen(actual), widen(expected)
        if check.kind == "close":
            ranks = [total_order(z).astype(object) + np.signbit(widen(z)) for z in (actual, expected)]
            is_near = np.abs(ranks[0] - ranks[1]) <= check.tolerance
        else:
            is_near = (np.abs(x - y) <= check.tolerance) & (np.signbit(x) == np.signbit(y))
    return (x == y) | (np.isnan(x) & np.isnan(y)) | (is_near & np.isfinite(x) & np.isfinite(y))


def _names(case):
    ops = (op for op in case.module.walk() if op.name.startswith(("stablehlo.", "chlo.")) and op.results)
    return {op.name.removeprefix("stablehlo.") for op in ops}


def _only_sums_and_products(case):
    return _names(case) & _SUMS_AND_PRODUCTS and _names(case) <= _SUMS_AND_PRODUCTS | _EXACT


def _rounded_no_worse(case, index, actual):
    check, module = case.checks[index], _in_float64(case.module)
    stored, floats = _parts(check.expected), ml_dtypes.finfo(actual.dtype)

    def run(change):
        arguments = [change(widen(x)) if kind(x.dtype) in ("float", "complex") else x for x in case.arguments]
        return reference.run(module, "main", arguments)[index]

    exact = _parts(run(lambda x: x))
    error, stored_error = np.abs(widen(actual) - exact), np.abs(widen(stored) - exact)
    ulp = np.maximum(2.0 ** np.floor(np.log2(np.abs(exact))) * float(floats.eps), float(floats.smallest_subnormal))
    passes = error <= stored_error + (check.tolerance * ulp if check.kind == "close" else check.tolerance)
    if transforms := [op for op in module.walk() if op.name == "stablehlo.fft"]:
        levels, magnitude = np.log2(np.prod(transforms[0].integers("fft_length"))), np.abs(run(np.abs)).max()
        passes |= error <= levels * float(floats.eps) / 2 * magnitude  # the bound of a pairwise sum
    elif _names(case) & {"add", "convolution", "dot_general"} and not _names(case) & {"compare", "multiply"}:
        terms, magnitude = np.abs(run(np.ones_like)), np.abs(run(np.abs))
        passes |= error <= (terms * float(floats.eps) / 2 * magnitude)[..., None]
    return passes


def _in_float64(module):
    def widened(type):
        element = {FloatType: F64, ComplexType: ComplexType(F64)}.get(type.element.__class__, type.element)
        return TensorType(type.shape, element)

    module = module.clone()
    for op in module.walk():
        for value in (*op.results, *(x for region in op.regions for block in region.blocks for x in block.arguments)):
            value.type = widened(value.type)
        if op.name == "stablehlo.constant":
            op.attributes["value"] = DenseElementsAttr.of(
                op.attributes["value"].array.astype(dtype_of(op.result.element))
            )
    for function in func.functions(module):
        func.retype(function)
    return module
