"""Sizes that are known only at run time, such as `2*n + 1`. Code handles one wherever it would handle an `int`.

Arithmetic gives another expression, and `==` says whether two are the same expression. Anything that needs the number
itself, such as `range(n)` or `if n < 8`, raises `NeedsNumber`, and the compiler then specialises that size. So code
that has never heard of open sizes cannot get them wrong. Code that has says what it means:

    surely(n < 8)      a shortcut, which is taken only if that holds for all sizes
    typical(n) < 8     a guess, which changes the speed and never the result
    assume(n < 8)      a condition, which each call checks
"""

from befit.sizes.conditions import assume, expect, possibly, surely, unify
from befit.sizes.expressions import (
    Condition,
    NeedsNumber,
    Size,
    ceil_div,
    common_divisor,
    constant_term,
    divides,
    evaluate,
    indicator,
    is_open,
    largest,
    long_division,
    outermost_step,
    smallest,
    symbol,
    symbols_in,
    typical,
)
from befit.sizes.facts import Facts, Restart, current_facts, until_settled
from befit.sizes.parsing import parse_size

__all__ = [
    "Condition", "Facts", "NeedsNumber", "Restart", "Size", "assume", "ceil_div", "common_divisor", "constant_term",
    "current_facts", "divides", "evaluate", "expect", "indicator", "is_open", "largest", "long_division",
    "outermost_step", "parse_size", "possibly", "smallest", "surely", "symbol", "symbols_in", "typical", "unify",
    "until_settled",
]  # fmt: skip
