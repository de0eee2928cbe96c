"""Checks each application of a rewrite rule, where it fires, with the reference interpreter.

The op and its replacement are both run on the same made-up inputs. Rules look a little way up from their op, so the
inputs are made up a few ops higher, and what lies between is run too.
"""

import contextlib
import itertools

import ml_dtypes
import numpy as np

from befit import Error
from befit.dialects.packing import is_widening
from befit.dialects.quant.types import UniformQuantizedType
from befit.dialects.stablehlo.attributes import TOKEN
from befit.ir import I8, UI8, Block, Operation, TensorType, TupleType, Value
from befit.reference.interpreter import Interpreter
from befit.reference.numbers import convert, kind, storage_dtype, widen
from befit.sizes import current_facts

ROUNDS_OTHERWISE = {
    "chlo._in_float64", "chlo._in_own_precision", "chlo._narrow_erf_inv", "calls.composite", "complex_ops._function",
    "complex_ops._product", "parts.pass_parts", "batch_norm._batch_norm_inference", "batch_norm._batch_norm_training",
    "batch_norm._batch_norm_grad", "products._einsum", "products._one_element_type",
    "products.lower_dot", "convolutions.lower_convolution", "winograd.use_winograd",
    "reductions.split_long_reduction", "reductions.reduce_over_windows", "reductions.pool_in_two_steps",
    "layouts.reduce_before_transposing", "gpu.reduce_as_a_tree", "gpu.accumulate_in_runs", "gpu.reflect_in_turn",
    "shuffles.accumulate_by_doubling", "shuffles.scatter_known_lanes", "accumulation.accumulate_in_float32",
    "contraction.fuse_multiply_add", "algebra.square_by_multiplying", "variants._factorise_in_float32",
    "sparse._compressed_rows_product", "sparse._perturbed_tridiagonal_solve", "spectra.skip_unused_vectors",
    "calls.approximate_top_k", "sparse_sums.add_in_place", "integers.multiply_bytes", "integers.convolve_bytes",
    "gpu.sum_in_each_thread",
}  # fmt: skip
"""`docs/accuracy.md` tells users of these. Every other rule must keep every bit, also of NaN, infinities and zeros."""

QUANTISES = {"narrow_weights.multiply_by_narrow_weights", "narrow_weights.convolve_with_narrow_weights"}
"""These round their activations to 8 bits, which moves a result by up to `_QUANTISED_SHARE` of the largest."""

_QUANTISED_SHARE = 0.02
_TO_LEVELS = {
    "broadcast_in_dim",
    "convert",
    "dynamic_slice",
    "multiply",
    "pad",
    "reshape",
    "slice",
    "subtract",
    "transpose",
}
_ULPS = 64
_LOOK_UP = 2
_MOST_ELEMENTS, _MOST_OPS = 200_000, 400
_TURNS, _MOST_MEMBERS = 3, 300
_SOURCES = ("stablehlo.constant", "stablehlo.iota")


class WrongRewrite(AssertionError):
    pass


class _Unchecked(Exception):
    """The ops are too large, or are none that the reference can run."""


def name_of(rule):
    return f"{str(rule.__module__).rpartition('.')[2]}.{rule.__name__}"


class Checker:
    def __init__(self):
        self.offered, self.fired, self.checked = set(), set(), set()
        self.trusted = {"random.fixed_draws"}  # the specification leaves its numbers open
        self._rule_sets = set()

    def attempt(self, rules, rule, builder, op):
        """Stands in for `Rules._attempt`."""
        if rules not in self._rule_sets:
            self._rule_sets.add(rules)
            listed = (each for listed in rules._by_name.values() for each in listed)
            self.offered.update(name_of(each) for each in listed if str(each.__module__).startswith("befit."))
        old, previous = _Snapshot(op), op.previous
        replacement = rule(builder, op)
        if replacement is not None:
            self.fired.add(name_of(rule))
            if name_of(rule) not in self.trusted:
                with contextlib.suppress(_Unchecked):
                    _check(name_of(rule), old, previous, op, replacement)
                    self.checked.add(name_of(rule))
        return replacement


class _Snapshot:
    """The op before a rule has changed it. The copy uses stand-ins, since rules count the users of a value."""

    def __init__(self, op):
        self.op, self.inputs, self.attributes, self._copy = op, op.operands, dict(op.attributes), None
        self.is_small = not op.regions or next(itertools.islice(op.walk(), _MOST_OPS, None), None) is None
        if op.regions and self.is_small:
            self.inputs = op.inputs()
            self.stand_ins = Block(x.type for x in self.inputs).arguments
            self._copy = op.clone(dict(zip(self.inputs, self.stand_ins)))

    def copy(self):
        if self._copy is None:
            self.stand_ins = Block(x.type for x in self.inputs).arguments
            self._copy = Operation(self.op.name, self.stand_ins, [x.type for x in self.op.results], self.attributes)
        return self._copy


def _check(name, old, previous, op, replacement):
    values = [replacement] if isinstance(replacement, Value) else list(replacement)
    if not old.is_small or not op.name.startswith(("stablehlo.", "chlo.", "flow.")):
        raise _Unchecked
    if current_facts().typical or current_facts().found:  # the fuzzer of open sizes checks these
        raise _Unchecked
    created, new = [], previous.next if previous else op.parent.first
    while new is not op:
        created.append(new)
        new = new.next
    run = _near([*old.inputs, *values, *(x for new in created for x in new.inputs())]).union(created)
    if name == "folding.fold":  # it looks all the way up to the constants
        run |= _ancestors(old.inputs)
    if name.startswith(("integers.", "narrow_weights.")):
        run |= _up_to_levels(old.inputs)
    if name == "tables.tabulate":
        run |= _ancestors(old.inputs, below=created[0].operands[0])
    is_exact = name not in ROUNDS_OTHERWISE | QUANTISES
    share = _QUANTISED_SHARE * (name in QUANTISES)
    has_loops = any(inner.name == "stablehlo.while" for inner in old.copy().walk())
    cuts_loops = has_loops and name != "unrolling.unroll_short_loop"  # which writes out every turn
    for is_extreme in (False, True) if is_exact else (False,):
        trial = _Trial(op, run, is_extreme, cuts_loops)
        if name == "sparse._compressed_rows_product":
            trial.make_up_compressed_rows(*old.inputs)
        expected = trial.results(old.copy(), dict(zip(old.stand_ins, map(trial.value, old.inputs))))
        for new in created:  # in order, since a long formula would be too deep to ask for from its end
            for result in new.results:
                trial.value(result)
        for result, value, want in zip(op.results, values, expected, strict=True):
            if result.users and (fault := _difference(trial.value(value), want, is_exact, share)):
                types = ", ".join(str(x.type) for x in old.inputs)
                raise WrongRewrite(f"the rule {name} changed result {result.index} of '{op.name}' on {types}: {fault}")


def _near(values):
    """The ops that make these values, and those a few steps above them. A loop or a call is left to be made up."""
    ops = set()
    for _ in range(_LOOK_UP):
        level = {x.producer for x in values if x.producer} - ops
        level = {op for op in level if op.name.startswith(("stablehlo.", "flow."))}
        level = {op for op in level if not op.regions or op.name == "stablehlo.scatter"}
        level = {op for op in level if op.name not in ("stablehlo.custom_call", "stablehlo.composite", "stablehlo.rng")}
        level = {op for op in level if op.name != "flow.ensemble" or op.integer("members") <= _MOST_MEMBERS}
        ops |= level
        values = [x for op in level for x in op.operands]
    return ops


def _up_to_levels(values):
    ops = {x.producer for x in values if x.producer and x.element not in (I8, UI8)}
    ops = {op for op in ops if op.name.removeprefix("stablehlo.") in _TO_LEVELS or is_widening(op)}
    return ops.union(*(_up_to_levels(op.operands) for op in ops))


def _ancestors(values, below=None):
    ops = set()
    while level := {x.producer for x in values if x is not below} - ops:
        ops |= level
        values = [x for op in level for x in op.operands]
    return ops


class _Trial(Interpreter):
    def __init__(self, op, run, is_extreme, cuts_loops):
        while op.parent_op:
            op = op.parent_op
        super().__init__(op)
        self.run, self.is_extreme = run, is_extreme
        self.cuts_loops = cuts_loops or any(x.name == "flow.ensemble" for x in run)
        self.rng, self.known = np.random.default_rng(0), {}

    def value(self, value):
        if value not in self.known:
            op = value.producer
            if op and (op in self.run or op.name in _SOURCES):
                self.known.update(zip(op.results, self.results(op, {x: self.value(x) for x in op.inputs()})))
            else:
                self.known[value] = self._made_up(value.type)
        return self.known[value]

    def results(self, op, scope):
        for inner in op.walk():
            for value in inner.results:
                _require_small(value.type)
        try:
            with np.errstate(all="ignore"):
                return self._step(op, [scope[x] for x in op.operands], scope)
        except Error as error:
            raise _Unchecked from error

    def _control(self, op, operands, scope):
        """On made-up state a loop might never end."""
        if op.name != "stablehlo.while" or not self.cuts_loops:
            return super()._control(op, operands, scope)
        condition, body = (region.blocks[0] for region in op.regions)
        for _ in range(_TURNS):
            if self._run(condition, operands, scope)[0]:
                operands = self._run(body, operands, scope)
        return operands

    def make_up_compressed_rows(self, entries, starts, columns, dense):
        """Rows that follow one another, and columns that exist: the op means nothing on others."""
        ends = np.sort(self.rng.integers(0, entries.shape[0] + 1, starts.shape[0] - 1))
        places = self.rng.integers(0, max(dense.shape[0], 1), columns.shape)
        self.known |= {
            x: array.astype(storage_dtype(x.element)) for x, array in ((starts, np.r_[0, ends]), (columns, places))
        }

    def _made_up(self, type):
        _require_small(type)
        if isinstance(type, TupleType):
            return tuple(map(self._made_up, type.elements))
        if type is TOKEN:
            return None
        dtype = storage_dtype(type.element)
        with np.errstate(all="ignore"):
            array = convert(self._numbers(dtype, type.shape), dtype)
        is_quantized = isinstance(type.element, UniformQuantizedType)
        return (
            np.clip(array, type.element.storage_min, type.element.storage_max).astype(dtype) if is_quantized else array
        )

    def _numbers(self, dtype, shape):
        if kind(dtype) == "complex":
            parts = [self._numbers(np.dtype(np.float64), shape) for _ in range(2)]
            return np.stack(parts, -1).view(np.complex128).reshape(shape)
        if kind(dtype) == "float":
            usual, odd = self.rng.standard_normal(shape), [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, 1e-40]
        else:
            usual, odd = self.rng.integers(0, 2 if kind(dtype) == "boolean" else 6, shape), [-1, -7, 99, 2**31 - 1]
        return np.where(self.is_extreme & (self.rng.random(shape) < 0.3), self.rng.choice(odd, shape), usual)


def _require_small(type):
    if isinstance(type, TensorType) and type.is_static and type.size <= _MOST_ELEMENTS:
        return
    if not isinstance(type, TupleType) and type is not TOKEN:
        raise _Unchecked


def _difference(got, want, is_exact, share=0):
    if not isinstance(want, np.ndarray):
        return next(filter(None, (_difference(x, y, is_exact) for x, y in zip(got or (), want or ()))), None)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"it is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    with np.errstate(all="ignore"):
        x, y = (np.stack([z.real, z.imag]) if z.dtype.kind == "c" else z[None] for z in map(widen, (got, want)))
        same = (x == y) | ((x != x) & (y != y))
        if x.dtype.kind == "f" and is_exact:
            same &= (np.signbit(x) == np.signbit(y)) | (x != x)
        elif x.dtype.kind == "f":
            eps = float(ml_dtypes.finfo(want.dtype).eps)
            same |= np.abs(x - y) <= max(min(_ULPS * eps, 1 / 8 + eps), share) * np.abs(y[np.isfinite(y)]).max(
                initial=1
            )
    if same.all():
        return None
    at = tuple(np.argwhere(~same)[0].tolist())[1:]
    return f"it has {got[at]} at {list(at)}, not {want[at]}"
