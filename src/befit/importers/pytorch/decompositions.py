"""Which ops PyTorch takes apart before befit reads a graph. An op with a rule of its own stays whole."""

from collections.abc import Mapping
from typing import Any

import torch

from befit.importers.pytorch.nodes import op_name
from befit.importers.pytorch.rules import RULES

_BEYOND_CORE = {
    "_addmm_activation", "_batch_norm_no_update", "cauchy", "geometric", "lift", "lift_fresh", "log_normal",
    "native_batch_norm", "new_empty_strided", "unbind_copy.int",
}  # fmt: skip
"""PyTorch has a decomposition of each into ops with rules, though it does not use it on the way to core ATen."""


def chosen_from(usual: Mapping[Any, Any]) -> dict[Any, Any]:
    further = {op: how for op, how in torch._decomp.decomposition_table.items() if op_name(op) in _BEYOND_CORE}
    return further | {op: how for op, how in usual.items() if op_name(op) not in RULES}
