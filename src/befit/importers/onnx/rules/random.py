"""Ops that draw numbers. The reader gives each the model's random state as a first operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from befit.dialects.stablehlo.builder import Hlo
from befit.importers.graphs.interpreter import Lowering
from befit.importers.graphs.shared.random import normal, uniform
from befit.importers.graphs.shared.reductions import position_of, widened
from befit.importers.graphs.table import Rules
from befit.importers.graphs.values import Variable
from befit.importers.onnx.elements import ELEMENTS
from befit.ir import F32, I1, Value

RULES = Rules()


@dataclass(frozen=True)
class _Spread:
    mean: float = 0
    scale: float = 1
    low: float = 0
    high: float = 1


@RULES.family(
    {f"Random{name}{like}": draw for name, draw in (("Normal", normal), ("Uniform", uniform)) for like in ("", "Like")}
)
def _draw(
    draw: Callable[..., Value],
    b: Lowering,
    state: Variable,
    x: Value | None = None,
    *,
    spread: _Spread,
    dtype: int = 0,
    shape: Sequence[int] = (),
) -> Value:
    numbers = draw(b, state, x.shape if x else shape, ELEMENTS.get(dtype, x.element if x else F32))
    return b.add(b.multiply(numbers, spread.scale * (spread.high - spread.low)), spread.mean + spread.low)


@RULES.op("Bernoulli")
def _toss(b: Lowering, state: Variable, x: Value, *, dtype: int = 0) -> Value:
    chance = widened(b, x)
    return b.convert(
        b.compare("LT", uniform(b, state, x.shape, chance.element), chance), ELEMENTS.get(dtype, x.element)
    )


@RULES.op("Multinomial")
def _choose(b: Lowering, state: Variable, logits: Value, *, dtype: int = 6, sample_size: int = 1) -> Value:
    """The greatest logit, after Gumbel noise is added."""
    (batch, classes), wide = logits.shape, widened(b, logits)
    noise = uniform(b, state, (batch, sample_size, classes), wide.element)
    scores = b.subtract(b.reshape(wide, (batch, 1, classes)), b.apply("log", b.apply("negate", b.apply("log", noise))))
    return position_of(Hlo.maximum, b, scores, 2, output_type=ELEMENTS[dtype])


@RULES.op("Dropout")
def _dropout(
    b: Lowering, state: Variable, x: Value, ratio: Value | None = None, is_training: Value | None = None, *, opset: int
) -> list[Value]:
    if is_training is None or (b.is_known(is_training) and not b.array(is_training)):
        return [x, b.full(x.shape, 1, I1 if opset >= 10 else x.element)]
    share = b.select(is_training, b.constant(0.5, F32) if ratio is None else b.convert(ratio, F32), 0)
    is_kept = b.compare("GE", uniform(b, state, x.shape, F32), share)
    return [b.select(is_kept, b.divide(x, b.convert(b.subtract(1, share), x.element)), 0), is_kept]
