"""Comparing programs up to the names of values, and the order and presence of pure ops."""

import itertools

import befit
from befit.dialects import registry
from befit.formats.text import parse, print_module
from befit.ir import ArrayAttr, StringAttr
from befit.ir.verifier import verify

IMPLIED = [("sym_visibility", StringAttr("public")), ("tied_operands", ArrayAttr(()))]


def _floats(op):
    return not op.regions and op.results and (registry().is_pure(op) or "is_immutable" in op.attributes)


def _anchored(block):
    """Accesses to different globals commute, so each run of accesses is sorted."""
    ops = (op for op in block if not _floats(op))
    for is_access, run in itertools.groupby(ops, lambda op: op.name in ("util.global.load", "util.global.store")):
        yield from sorted(run, key=lambda op, is_access=is_access: op.attributes["global"].root if is_access else "")


def normal_form(root):
    """A line for each op with an effect. The result of a pure op is spelled out where it is used."""
    names, ops = {}, []

    def number(op):
        ops.append(op)
        names.update((result, f"%{len(ops)}#{result.index}") for result in op.results)
        for block in (block for region in op.regions for block in region.blocks):
            names[block] = f"^{len(names)}"
            names.update((argument, f"{names[block]}#{argument.index}:{argument.type}") for argument in block.arguments)
            for inner in _anchored(block):
                number(inner)

    def spell(op):
        inputs = (names.get(x) or f"{spell(x.producer)}#{x.index}" for x in (*op.operands, *op.successors))
        attributes = sorted(item for item in op.attributes.items() if item not in IMPLIED)
        return f"{op.name}({', '.join(inputs)}){attributes} -> {[str(result.type) for result in op.results]}"

    number(root)
    return [f"{names.get(op.parent)}: {spell(op)}" for op in ops]


def after(passes, text):
    """The module after the passes, once it has been printed and read back."""
    module = parse(text)
    befit.run_passes(module, passes)
    verify(module, registry())
    return parse(print_module(module))


def assert_same(module, expected):
    assert normal_form(module) == normal_form(parse(expected)), print_module(module)
