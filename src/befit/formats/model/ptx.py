"""What the PTX of a build says of its kernels."""

import re

from befit.files import Chunk

_FUNCTION = re.compile(
    r"\.(entry|func) +(?:\([^)]*\) *)?([\w$]+)\s*\([^)]*\)[^;{]*\{(.*?)^\}", re.DOTALL | re.MULTILINE
)


def local_bytes(ptx: Chunk) -> dict[str, int]:
    """For each kernel, what one thread keeps in memory and not in registers, with the functions that it calls.

    The driver's own compiler may add to that, where registers run out.
    """
    functions = {name: (kind, body) for kind, name, body in _FUNCTION.findall(bytes(ptx).decode(errors="replace"))}
    known: dict[str, int] = {}

    def deepest(name: str) -> int:
        if name not in known:
            known[name], body = 0, functions[name][1]
            own = sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", body)))
            calls = (word for call in re.findall(r"\bcall\b[^;]*", body) for word in re.findall(r"[\w$]+", call))
            known[name] = own + max(map(deepest, functions.keys() & set(calls)), default=0)
        return known[name]

    return {name: deepest(name) for name, (kind, _) in functions.items() if kind == "entry"}
