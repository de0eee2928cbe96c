"""What a library offers: its functions, with the names and types that they have in C, and the builds behind each."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from befit.errors import Error
from befit.formats.bef.reader import BefFile
from befit.formats.model.layout import Build, Scope, Shapes
from befit.formats.model.reader import ModelFile
from befit.runtime.plan import Plan, plan_of
from befit.runtime.signature import Signature, dtype_named
from befit.runtime.sizes import OpenSizes, open_shapes, size_of
from befit.runtime.trees import Leaf, Path
from befit.sizes import symbols_in

OWN_NAMES = ("array", "call", "cancel", "close", "error", "function", "model", "open", "release", "shapes", "signature")
"""What the library itself puts after its name."""
_RESERVED = """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum errno explicit export extern false float for friend goto if imaginary inline int linux long
    model mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr stdin stdout
    struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix
    unsigned using virtual void volatile wchar_t while xor xor_eq
"""
"""Keywords of C and C++, macros of their libraries, and the name of each function's first parameter."""
_LONGEST_NAME = 48


class Namespace:
    """Gives safe and distinct identifiers. They differ in capitals too, since constants are named after them."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def claim(self, wanted: str, fallback: str) -> str:
        name = "_".join(re.findall(r"[a-z0-9]+", wanted.lower()))[-_LONGEST_NAME:].lstrip("_")
        name = name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")
        name, number = name + "_" * name.endswith("_t"), 1  # such a name may be a type's
        chosen = name
        while chosen in self._taken:
            chosen = f"{name.rstrip('_')}_{(number := number + 1)}"
        self._taken.add(chosen)
        return chosen


@dataclass(frozen=True)
class Parameter:
    name: str
    path: Path
    leaf: Leaf
    is_allocated: bool = False
    """For a result whose size depends on data: the library allocates it."""

    @property
    def c_type(self) -> str:
        """A complex number is two reals. Other elements that C lacks are their bits."""
        dtype = self.leaf.dtype
        if dtype.name in ("float32", "float64", "complex64", "complex128"):
            return "float" if dtype.name in ("float32", "complex64") else "double"
        return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


@dataclass(frozen=True)
class Variant:
    """A function in one build."""

    number: int
    """Of the build, in the library."""
    build: Build
    host: BefFile
    variables: Mapping[str, Leaf]

    _plans: dict[str, Plan] = field(default_factory=dict)

    def plan(self, name: str) -> Plan:
        if name not in self._plans:
            self._plans[name] = plan_of(self.host, Signature(name, self.build.signatures[name]), self.variables)
        return self._plans[name]


class Function:
    def __init__(self, name: str, c_name: str, signature: Signature, shapes: Shapes, variants: list[Variant]) -> None:
        """`variants` are in the order in which a call tries them."""
        self.name, self.c_name, self.variants = name, c_name, variants
        names, dims = Namespace(_RESERVED.split()), [size_of(size) for shape in shapes for size in shape]
        self.sizes = list(dict.fromkeys(each for size in dims for each in sorted(symbols_in(size))))
        self.size_names = [names.claim(size, "size") for size in self.sizes]
        self.arguments = []
        for (path, leaf), shape in zip(signature.arguments.items(), shapes):
            first = path[0] if isinstance(path[0], str) else signature.keywords[path[0]] or f"arg{path[0]}"
            is_only_nest = first == "arg0" and len(signature.parameters.children) == 1 and path[1:]
            spelled = "_".join(map(str, path[1:] if is_only_nest else (first, *path[1:])))
            self.arguments.append(Parameter(names.claim(spelled, "arg"), path, Leaf(leaf.dtype, shape)))
        self.is_general = variants[-1].build.scope in (Scope(), Scope(name, shapes))
        plans = [variant.plan(name) for variant in variants]
        self.results = []
        for at, (path, leaf) in enumerate(plans[-1].signature.results.items()):
            is_allocated = any(_depends_on_data(plan, at) for plan in plans)
            leaf = leaf if self.is_general else Leaf(leaf.dtype, (None,) * len(leaf.dims or ()))
            c_name = names.claim("_".join(map(str, ("out", *path))), "out")
            self.results.append(Parameter(c_name, path, leaf, is_allocated))
        self.reads, self.writes = ({x for plan in plans for x in getattr(plan, side)} for side in ("reads", "writes"))

    def updates(self, variant: Variant) -> dict[int, int]:
        """For each result, and then each variable, that may be written over an input: that input."""
        plan = variant.plan(self.name)
        inputs = [*plan.signature.arguments.values(), *plan.reads.values()]
        outputs = [*plan.signature.results.values(), *plan.writes.values()]
        return {} if plan.stages else plan.updates(variant.build, inputs, outputs)

    @cached_property
    def description(self) -> str:
        """In JSON, for bindings."""

        def described(parameters: Sequence[Parameter]) -> list[dict[str, object]]:
            return [
                {"name": x.name, "path": [key if isinstance(key, int) else str(key) for key in x.path]}
                | {"dtype": x.leaf.dtype.name, "shape": x.leaf.dims, "allocated": x.is_allocated}
                for x in parameters
            ]

        return json.dumps(
            {"sizes": self.sizes, "arguments": described(self.arguments), "results": described(self.results)}
        )


def _depends_on_data(plan: Plan, result: int) -> bool:
    sizes = OpenSizes(plan.signature, [leaf.dims or () for leaf in plan.signature.arguments.values()])
    return not sizes.determines(list(plan.signature.results.values())[result])


def functions_of(file: ModelFile, builds: Sequence[Build], chosen: Sequence[str]) -> list[Function]:
    """Those that are chosen, or else all."""
    records, names, functions, refusals = file.description.signatures, Namespace(OWN_NAMES), [], []
    variables = {name: Leaf(dtype_named(element), shape) for name, (element, shape, _) in file.variables.items()}
    variants = [Variant(at, build, BefFile(build.host[0], file.name), variables) for at, build in enumerate(builds)]
    if unknown := [name for name in chosen if name not in records]:
        raise Error(f"{file.name} has no function {unknown[0]!r}. Its functions: {', '.join(records) or 'none'}")
    for name, record in records.items():
        c_name, signature = names.claim(name, "function"), Signature(name, record)
        shapes, own = open_shapes(signature), [each for each in variants if name in each.build.signatures]
        if chosen and name not in chosen:
            continue
        if shapes is None or not own:
            refusals.append(f"{name!r} {_why_it_compiles(file, signature, shapes)}")
            continue
        own.sort(key=lambda each: (each.build.scope == Scope(name, shapes), -len(each.build.key.features)))
        functions.append(Function(name, c_name, signature, shapes, own))
    if refusals:
        others = "\nName the other functions with -f to link them alone." if functions else ""
        raise Error("a library cannot compile at run time, and these would:\n  " + "\n  ".join(refusals) + others)
    return functions


def _why_it_compiles(file: ModelFile, signature: Signature, shapes: Shapes | None) -> str:
    if shapes is None:
        return "needs a build for each value of an input" if signature.decisive else "takes an array of any rank"
    reasons = file.description.specialised.get(signature.name, {})
    causes = "; ".join(f"specialises {size}, since {reason}" for size, reason in reasons.items())
    return f"{causes or 'has no general build'}: compile the model with --shapes for the sizes that you need"
