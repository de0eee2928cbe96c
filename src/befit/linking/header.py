"""The C header of a library, which is also its manual."""

import math
import re
from collections.abc import Iterator, Sequence

from befit.linking.interface import Function, Parameter
from befit.linking.records import Outcome
from befit.runtime.sizes import as_comparison, size_of
from befit.sizes import is_open, outermost_step, surely

_MEANINGS = {
    Outcome.OK: "",
    Outcome.CANCELLED: "by {name}_cancel",
    Outcome.OUT_OF_MEMORY: "",
    Outcome.FAILED: "a check in the model, such as that an index is in range",
    Outcome.INVALID: "a null pointer, a wrong size, an unknown function, or arrays that overlap",
}
_HANDLE = """
typedef struct {name}_model {name}_model;

/* Gives NULL on failure. One call uses up to `threads`; 0 means all that the process may use.
   Calls on one handle may overlap. Each handle has variables of its own. */
{name}_model *{name}_open(int threads);

/* No call may still be running on the handle. Closing the last one ends the library's threads. */
void {name}_close({name}_model *model);

/* From any thread: the calls that are now running on the handle stop at their next loop. */
void {name}_cancel({name}_model *model);

/* Why this thread's last failure happened. The text lasts as long as the library. */
const char *{name}_error(void);

/* A result whose size depends on data. The library allocates it, and you release it. */
typedef struct {name}_array {{
    void *data;
    int64_t rank;
    const int64_t *shape;
}} {name}_array;

void {name}_release({name}_array *array);
"""
_GENERIC = """
/* For bindings. */

/* The name of each function in turn, from 0 on, and then NULL. */
const char *{name}_function(int number);

/* A function's sizes, arguments and results, as JSON, or NULL. */
const char *{name}_signature(const char *function);

/* Writes the shapes of all the results to `shapes`, one after another, with -1 for a size that depends on data. */
int {name}_shapes({name}_model *model, const char *function, const int64_t *sizes, int64_t *shapes);

/* Takes what the typed function takes, in three arrays. */
int {name}_call({name}_model *model, const char *function, const int64_t *sizes, const void *const *arguments,
    void *const *results);
"""


def header(name: str, functions: Sequence[Function], cpus: Sequence[str], needs_lapack: bool) -> str:
    upper, constants = name.upper(), set[str]()
    lines = [
        f"/* The model {name}, compiled by befit for {_comment(', '.join(cpus))}.",
        f"   Link with {'-llapack -lblas ' * needs_lapack}-lm -lpthread, unless you use the shared library.",
        "   Arrays are dense and row-major. A result may overlap no other array, unless its comment says so. */",
        "",
        *(f"#{word} {upper}_H" for word in ("ifndef", "define")),
        "\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* What a call gives. After a failure its results are undefined, and its variables are as they were. */",
        *(
            f"#define {upper}_{x.name} {x.value}" + f" /* {text.format(name=name)} */" * bool(text)
            for x, text in _MEANINGS.items()
        ),
        _HANDLE.format(name=name),
        *(line for function in functions for line in _declaration(name, function, constants)),
        _GENERIC.format(name=name).lstrip("\n"),
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def _declaration(name: str, function: Function, constants: set[str]) -> Iterator[str]:
    yield "/* " + "\n   ".join(map(_comment, _notes(function))) + " */"
    rows = [(f"{name}_model *model", "")]
    rows += [
        (f"int64_t {c_name}", size * (size != c_name)) for c_name, size in zip(function.size_names, function.sizes)
    ]
    rows += [(f"const {x.c_type} *{x.name}", repr(x.leaf)) for x in function.arguments]
    first, *others = map(function.updates, function.variants)
    for at, x in enumerate(function.results):
        is_pair = first.get(at, len(function.arguments)) < len(function.arguments) and all(
            each.get(at) == first[at] for each in others
        )
        declared = f"{name}_array **{x.name}" if x.is_allocated else f"{x.c_type} *{x.name}"
        rows.append((declared, repr(x.leaf) + (f", or {function.arguments[first[at]].name} itself" if is_pair else "")))
    yield f"int {name}_{function.c_name}("
    for at, (declared, note) in enumerate(rows, 1):
        text = declared + (");" if at == len(rows) else ",")
        yield f"    {text:{max(len(each) for each, _ in rows) + 2}} /* {_comment(note)} */" if note else f"    {text}"
    for x in (*function.arguments, *function.results):
        for suffix, value in _constants(x):
            constant = f"{name}_{function.c_name}_{x.name.rstrip('_')}_{suffix}".upper()
            yield from [f"#define {constant} {value}"] * (constant not in constants)
            constants.add(constant)
    yield ""


def _notes(function: Function) -> Iterator[str]:
    yield f"The function {function.name!r}."
    for verb, names in ("reads", function.reads), ("writes", function.writes):
        yield from [f"It {verb} {len(names)} of the handle's variables."] * bool(names)
    yield from [f"It needs {requirements(function)}."] * bool(requirements(function))


def requirements(function: Function) -> str:
    if not function.is_general:
        shapes = dict.fromkeys(each.build.scope.shapes for each in function.variants)
        return "arguments of the shapes " + " or ".join(", ".join(str(list(x)) for x in each) for each in shapes)
    variant = function.variants[-1]
    built = (leaf.dims or () for leaf in variant.plan(function.name).signature.arguments.values())
    pairs = (pair for x, dims in zip(function.arguments, built) for pair in zip(x.leaf.dims or (), dims))
    equal = dict.fromkeys(f"{given} == {wanted}" for given, wanted in pairs if given != wanted)
    margins = (_plainer(size_of(x)) for x in variant.build.conditions.get(function.name, ()))
    return ", ".join([*equal, *(as_comparison(margin) for margin in margins if not surely(margin >= 0))])


def _plainer(margin: int) -> int:
    """That `max(x, 0)` is at most 0 says the same of `x`."""
    step, operands = outermost_step(-margin) if is_open(margin) else ("", ())
    return -operands[0] if step == "max" else margin


def _constants(x: Parameter) -> Iterator[tuple[str, int]]:
    dims = x.leaf.dims or ()
    yield from ((f"DIM{axis}", size) for axis, size in enumerate(dims) if isinstance(size, int))
    if x.leaf.is_fixed:
        yield "COUNT", math.prod(dims) * (2 if x.leaf.dtype.kind == "c" else 1)


def _comment(text: str) -> str:
    """Printable ASCII that can neither end a comment, begin one, join lines nor spell a trigraph."""
    plain = re.sub(r"[^ -\[\]-~]", "_", text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)
