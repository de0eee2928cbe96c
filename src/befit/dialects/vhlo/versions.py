"""The releases of the operation set, and what each of them added."""

import re

from befit.errors import Error

Opset = tuple[int, int, int]

OLDEST: Opset = (0, 9, 0)
NEWEST: Opset = (1, 20, 0)

# Two changes that came with no new op, attribute or type.
PROMOTING_REDUCTIONS: Opset = (0, 17, 0)
DICTIONARY_CONFIGS: Opset = (1, 3, 0)

_FORMATS = {(0, 15, 0): 6, (0, 14, 0): 4, (0, 12, 0): 3, (0, 10, 0): 1, OLDEST: 0}


def parse(target: str) -> Opset:
    if match := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", target):
        opset = int(match[1]), int(match[2]), int(match[3])
        if OLDEST <= opset <= NEWEST:
            return opset
    raise Error(f"the target must be a StableHLO version from {spell(OLDEST)} to {spell(NEWEST)}, not '{target}'")


def spell(opset: Opset) -> str:
    return ".".join(map(str, opset))


def format_of(opset: Opset) -> int:
    """The newest bytecode format that the MLIR of a release could read."""
    return next(version for since, version in _FORMATS.items() if since <= opset)
