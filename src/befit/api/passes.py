"""The passes that `befit opt` knows by name."""

import importlib
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from befit.dialects import registry as builtin_registry
from befit.errors import Error
from befit.float_mode import standard_float_mode
from befit.formats.collection import collection_paused
from befit.ir import Dialect, Module, Registry
from befit.ir.verifier import verify
from befit.shortage import shortage_reported


class Pass(NamedTuple):
    function: str
    """`module:name` under `befit`, imported when the pass runs. It gets the module, and the options by keyword."""
    options: tuple[str, ...] = ()
    """Each is true or false, and false by default."""
    takes_registry: bool = False


_SUBVIEWS = Pass(
    "passes.iree.propagate_subviews:propagate_subviews",
    ("expand-public", "fold-yields"),
)

PASSES = {
    "canonicalize": Pass("passes.canonicalize:canonicalize", takes_registry=True),
    "cse": Pass("passes.cse:cse", takes_registry=True),
    "inline": Pass("api.passes:inline", takes_registry=True),
    "symbol-dce": Pass("passes.symbol_dce:symbol_dce", takes_registry=True),
    "tf-saved-model-to-iree-abi": Pass("compiler.abi:wrap_exported_functions"),
    "iree-stream-propagate-subviews": _SUBVIEWS,
    "iree-util-propagate-subranges": _SUBVIEWS,
    "iree-stream-fold-subviews": Pass("passes.iree.fold_subviews:fold_subviews"),
    "iree-util-apply-patterns": Pass("passes.iree.switches:apply_patterns"),
    "iree-util-fold-globals": Pass("passes.iree.fold_globals:fold_globals"),
    "iree-util-fuse-globals": Pass("passes.iree.fold_globals:fuse_globals"),
    "iree-util-ipo": Pass("passes.iree.ipo:optimize_signatures"),
    "iree-util-simplify-global-accesses": Pass("passes.iree.global_accesses:simplify_global_accesses"),
}

_STEP = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\}\s*)?(?:,|$)")


@shortage_reported("run the passes")
def run_passes(module: Module, passes: str | Iterable[str], *, dialects: Iterable[Dialect] = ()) -> Module:
    """Run passes on a module in place, and return it. It is verified before the first pass and after each.

    `passes` is a list of names, or one string with commas between. Options follow a name: `name{option=true other}`.
    """
    registry = builtin_registry().extended(dialects)
    steps = pipeline(passes, registry)
    with collection_paused():
        verify(module, registry)
    for name, step in steps:
        with standard_float_mode():
            step(module)
        try:
            verify(module, registry)
        except Error as error:
            raise Error(f"after the pass {name}: {error}") from None
    return module


def pipeline(passes: str | Iterable[str], registry: Registry) -> list[tuple[str, Callable[[Module], object]]]:
    """Each named pass, ready to run. All names and options are checked before any pass runs."""
    text = (passes if isinstance(passes, str) else ",".join(passes)).strip()
    steps: list[tuple[str, Callable[[Module], object]]] = []
    position = 0
    while position < len(text):
        if (found := _STEP.match(text, position)) is None:
            raise Error(f"expected a pass, as in name or name{{option=true}}, at '{text[position:][:40]}'")
        name, position = found[1], found.end()
        if name not in PASSES:
            raise Error(f"there is no pass '{name}'; the passes are {', '.join(PASSES)}")
        home, _, function = PASSES[name].function.partition(":")
        keywords = _options(name, found[2] or "") | ({"registry": registry} if PASSES[name].takes_registry else {})
        steps.append((name, partial(getattr(importlib.import_module(f"befit.{home}"), function), **keywords)))
    return steps


def _options(name: str, text: str) -> dict[str, object]:
    options: dict[str, object] = {}
    for setting in text.replace(",", " ").split():
        option, _, value = setting.partition("=")
        if option not in PASSES[name].options:
            raise Error(f"the pass {name} has no option '{option}'; it has {', '.join(PASSES[name].options) or 'none'}")
        if value not in ("", "true", "false"):
            raise Error(f"the option {option} of {name} is true or false, not '{value}'")
        options[option.replace("-", "_")] = value != "false"
    return options


def inline(module: Module, registry: Registry) -> None:
    from befit.passes import inline as inliner

    inliner.inline(module, registry, keep_recursion=True)
