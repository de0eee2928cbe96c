"""The custom forms of structured control flow. The printers see only ops that have been verified."""

from collections.abc import Sequence

from befit.dialects.common import Verified, read_bindings, sole_block, types_of, write_bindings
from befit.dialects.scf.verification import STATIC_BOUNDS, loop_operands
from befit.ir import DYNAMIC, I1, I32, INDEX, UNIT, UNKNOWN, Block, DenseArrayAttr, Operation, Region, Type
from befit.ir.arity import OPERAND_SEGMENTS
from befit.ir.syntax import Argument, Custom, OperationState, Parser, Printer, require


def _read_body(
    parser: Parser, state: OperationState, arguments: Sequence[Argument] = (), end: str = "scf.yield"
) -> Region:
    """A region whose terminator may be left out."""
    region = parser.region(arguments)
    block = region.blocks[-1] if region.blocks else region.append(Block())
    if block.last is None or block.last.name != end:
        regions = [Region([Block()])] if end == "scf.forall.in_parallel" else []
        block.append(Operation(end, regions=regions, location=state.location or UNKNOWN))
    return region


def _write_body(printer: Printer, region: Region) -> str:
    end = region.blocks[0].terminator
    is_implied = end.name == "scf.yield" and not (end.operands or end.attributes)
    return printer.region(region, arguments=False, terminator=not is_implied)


def _read_arrow(parser: Parser) -> list[Type]:
    return parser.result_types() if parser.accept("->") else []


def _write_arrow(printer: Printer, op: Operation, parenthesised: bool = False) -> str:
    types = types_of(op.results)
    if not types:
        return ""
    return f" -> ({printer.types(types)})" if parenthesised else f" -> {printer.result_types(types)}"


def _read_flag(parser: Parser, state: OperationState, word: str, name: str) -> None:
    if parser.accept(word):
        state.attributes[name] = UNIT


def _write_flag(op: Operation, word: str, name: str) -> str:
    require(op.attributes.get(name, UNIT) is UNIT)
    return f" {word}" if name in op.attributes else ""


def _read_execute_region(parser: Parser, state: OperationState) -> None:
    state.result_types = _read_arrow(parser)
    _read_flag(parser, state, "no_inline", "no_inline")
    state.regions.append(parser.region())
    parser.attribute_dict(state.attributes)


def _write_execute_region(printer: Printer, op: Operation) -> str:
    head = _write_arrow(printer, op) + _write_flag(op, "no_inline", "no_inline")
    return f"{head} {printer.region(op.regions[0])}{printer.attribute_dict(op, ['no_inline'])}"


def _read_if(parser: Parser, state: OperationState) -> None:
    state.operands, state.operand_types = [parser.operand()], [I1]
    state.result_types = _read_arrow(parser)
    state.regions = [_read_body(parser, state), _read_body(parser, state) if parser.accept("else") else Region()]
    parser.attribute_dict(state.attributes)


def _write_if(printer: Printer, op: Operation) -> str:
    bodies = " else ".join(_write_body(printer, region) for region in op.regions if region.blocks)
    return f" {printer.values(op.operands)}{_write_arrow(printer, op, True)} {bodies}{printer.attribute_dict(op)}"


def _read_switch(parser: Parser, state: OperationState) -> None:
    state.operands, state.operand_types = [parser.operand()], [INDEX]
    parser.attribute_dict(state.attributes)
    state.result_types = parser.types() if parser.accept("->") else []
    cases = []
    while parser.accept("case"):
        cases.append(parser.integer())
        state.regions.append(_read_body(parser, state))
    parser.expect("default")
    state.regions.insert(0, _read_body(parser, state))
    state.attributes["cases"] = DenseArrayAttr.of(cases)


def _write_switch(printer: Printer, op: Operation) -> str:
    text = f" {printer.values(op.operands)}{printer.attribute_dict(op, ['cases'])}"
    text += f" -> {printer.types_of(op.results)}" if op.results else ""
    for case, region in zip(op.integers("cases"), op.regions[1:]):
        text += f"{printer.newline}case {case} {printer.region(region)}"
    return f"{text}{printer.newline}default {_write_body(printer, op.regions[0])}"


def _read_for(parser: Parser, state: OperationState) -> None:
    _read_flag(parser, state, "unsigned", "unsignedCmp")
    names = [parser.operand()]
    for word in ("=", "to", "step"):
        parser.expect(word)
        state.operands.append(parser.operand())
    if parser.accept("iter_args"):
        names += read_bindings(parser, state)
        state.result_types = _read_arrow(parser)
    counter = parser.type() if parser.accept(":") else INDEX
    state.operand_types = [counter] * 3 + state.result_types
    state.regions.append(_read_body(parser, state, list(map(Argument, names, state.operand_types[2:]))))
    parser.attribute_dict(state.attributes)


def _write_for(printer: Printer, op: Operation) -> str:
    counter, *carried = op.body.arguments
    text = _write_flag(op, "unsigned", "unsignedCmp")
    text += " {} = {} to {} step {}".format(*map(printer.value, (counter, *op.operands[:3])))
    if carried:
        text += f" iter_args{write_bindings(printer, carried, op.operands[3:])}{_write_arrow(printer, op, True)}"
    text += "" if counter.type is INDEX else f"  : {printer.type(counter.type)}"
    return f"{text} {_write_body(printer, op.regions[0])}{printer.attribute_dict(op, ['unsignedCmp'])}"


def _read_while(parser: Parser, state: OperationState) -> None:
    names = read_bindings(parser, state) if parser.at("(") else []
    parser.expect(":")
    state.set_types(parser.function_type())
    state.regions.append(parser.region(list(map(Argument, names, state.operand_types))))
    parser.expect("do")
    state.regions.append(parser.region())
    parser.attribute_dict(state.attributes, keyword=True)


def _write_while(printer: Printer, op: Operation) -> str:
    bindings = f" {write_bindings(printer, op.body.arguments, op.operands)}" if op.operands else ""
    regions = f"{printer.region(op.regions[0], arguments=False)} do {printer.region(op.regions[1])}"
    signature = printer.function_type(op.operands, op.results)
    return f"{bindings} : {signature} {regions}{printer.attribute_dict(op, keyword=True)}"


def _read_parallel(parser: Parser, state: OperationState) -> None:
    names, sizes = parser.enclosed("()", parser.operand), []
    for word in ("=", "to", "step", "init"):
        if word != "init":
            parser.expect(word)
        uses = parser.enclosed("()", parser.operand) if word != "init" or parser.accept(word) else []
        state.operands += uses
        sizes.append(len(uses))
    state.result_types = _read_arrow(parser)
    state.operand_types = [INDEX for _ in range(sum(sizes[:3]))] + state.result_types
    state.attributes[OPERAND_SEGMENTS] = DenseArrayAttr.of(sizes, I32)
    state.regions.append(_read_body(parser, state, [Argument(name, INDEX) for name in names], "scf.reduce"))
    parser.attribute_dict(state.attributes)


def _write_parallel(printer: Printer, op: Operation) -> str:
    *bounds, initial = loop_operands(op)
    text = " ({}) = ({}) to ({}) step ({})".format(*map(printer.values, (op.body.arguments, *bounds)))
    text += f" init ({printer.values(initial)})" if initial else ""
    text += _write_arrow(printer, op)
    return f"{text} {_write_body(printer, op.regions[0])}{printer.attribute_dict(op, [OPERAND_SEGMENTS])}"


def _read_forall(parser: Parser, state: OperationState) -> None:
    def bound() -> int:
        if not parser.at("%"):
            return parser.integer()
        state.operands.append(parser.operand())
        return DYNAMIC

    def bounds(word: str) -> list[int]:
        parser.expect(word)
        return parser.enclosed("()", bound)

    names = parser.enclosed("()", parser.operand)
    if parser.at("in"):
        lists = [[0] * len(names), bounds("in"), [1] * len(names)]
    else:
        lists = [bounds("="), bounds("to"), bounds("step")]
    state.attributes.update(zip(STATIC_BOUNDS, map(DenseArrayAttr.of, lists)))
    state.operand_types = [INDEX for _ in state.operands]
    arguments = [Argument(name, INDEX) for name in names]
    outputs = read_bindings(parser, state) if parser.accept("shared_outs") else []
    state.result_types = _read_arrow(parser)
    state.operand_types += state.result_types
    arguments += map(Argument, outputs, state.result_types)
    state.attributes[OPERAND_SEGMENTS] = DenseArrayAttr.of(
        [*(sizes.count(DYNAMIC) for sizes in lists), len(outputs)], I32
    )
    state.regions.append(_read_body(parser, state, arguments, "scf.forall.in_parallel"))
    parser.attribute_dict(state.attributes)


def _write_forall(printer: Printer, op: Operation) -> str:
    dynamic, outputs = map(printer.value, op.operands), loop_operands(op)[-1]
    lower, upper, step = (op.integers(name) for name in STATIC_BOUNDS)
    lists = [", ".join([next(dynamic) if n == DYNAMIC else str(n) for n in sizes]) for sizes in (lower, upper, step)]
    is_normal = not any(lower) and all(size == 1 for size in step)
    text = f" ({printer.values(op.body.arguments[: len(step)])})"
    text += f" in ({lists[1]})" if is_normal else " = ({}) to ({}) step ({})".format(*lists)
    if outputs:
        bindings = write_bindings(printer, op.body.arguments[len(step) :], outputs)
        text += f" shared_outs{bindings}{_write_arrow(printer, op, True)}"
    return (
        f"{text} {_write_body(printer, op.regions[0])}{printer.attribute_dict(op, [OPERAND_SEGMENTS, *STATIC_BOUNDS])}"
    )


def _read_in_parallel(parser: Parser, state: OperationState) -> None:
    region = parser.region()
    state.regions.append(region if region.blocks else Region([Block()]))
    parser.attribute_dict(state.attributes)


def _write_in_parallel(printer: Printer, op: Operation) -> str:
    require(not sole_block(op).arguments)
    return f" {printer.region(op.regions[0], arguments=False)}{printer.attribute_dict(op)}"


EXECUTE_REGION = Verified(_read_execute_region, _write_execute_region)
IF = Verified(_read_if, _write_if)
SWITCH = Verified(_read_switch, _write_switch)
FOR = Verified(_read_for, _write_for)
WHILE = Verified(_read_while, _write_while)
PARALLEL = Verified(_read_parallel, _write_parallel)
FORALL = Verified(_read_forall, _write_forall)
IN_PARALLEL = Custom(_read_in_parallel, _write_in_parallel)
