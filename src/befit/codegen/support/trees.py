"""Walking nested Python values along a tree of `Node`s: taking arrays out of arguments, and building results.

Only functions of CPython's stable ABI and NumPy's C API are called, and the size of an object's header is read at
run time, so the code fits every version of either. `held` and `buffers` have a slot for each array: an owned
reference, and the address of its elements.
"""

import ctypes

from befit.codegen.llvm import Function, Register, Unit
from befit.codegen.support.float_mode import standard_mode
from befit.codegen.support.tools import Record, call, external, is_set, is_zero, leave_if, null, zeros
from befit.runtime.structures import ArrayFields, Kind, Node, Number, Process

SCALAR_BYTES = 16
_C_CONTIGUOUS, _PY_EQ, _TUPLE_SUBCLASS = 1, 2, 1 << 26


class Slots(ctypes.Structure):
    _fields_ = (
        ("held", ctypes.c_void_p),
        ("buffers", ctypes.c_void_p),
        ("scalars", ctypes.c_void_p),
        ("cells", ctypes.c_void_p),
    )


def define(unit: Unit) -> None:
    zeros(unit, "befit_process", ctypes.sizeof(Process), exported=True)
    for name, emit in ("match", _match), ("match_array", _match_array), ("match_scalar", _match_scalar):
        code = unit.function(name, ["ptr", "ptr", "ptr"], "i1")
        emit(code, Record(code.arguments[0], Node), code.arguments[1], Record(code.arguments[2], Slots))
    _build(unit.function("build", ["ptr", "ptr"], "ptr"))


def process(code: Function) -> Record:
    return Record(code.address_of("befit_process"), Process)


def fields_of(array: Register) -> Record:
    return Record(array.offset(process(array.code)["header_size"]), ArrayFields)


def child(node: Record, index: Register) -> Record:
    return Record(node["items"], Node).neighbour(index)


def key(node: Record, index: Register) -> Register:
    return call(index.code, "ptr", "PyTuple_GetItem", node["keys"], index)


def matches(node: Record, value: Register, slots: Record, function: str = "match") -> Register:
    return call(value.code, "i1", function, node.pointer, value, slots.pointer)


def hold(slots: Record, node: Record, array: Register) -> None:
    """Takes over a reference to the array."""
    slots["held"].offset(node["slot"], "ptr").store(array)
    slots["buffers"].offset(node["slot"], "ptr").store(fields_of(array)["data"])


def release(value: Register) -> None:
    call(value.code, "void", "Py_DecRef", value)


def retain(value: Register) -> Register:
    call(value.code, "void", "Py_IncRef", value)
    return value


def _type_of(value: Register) -> Register:
    return value.offset(process(value.code)["header_size"] - 8).load("ptr")


def _is_exactly(value: Register, type: str) -> Register:
    return _type_of(value).compare("eq", external(value.code, type))


def _is(node: Record, kind: Kind) -> Register:
    return node["kind"].compare("eq", kind)


def _require(condition: Register) -> None:
    leave_if(~condition, condition.like(0))


def _match(code: Function, node: Record, value: Register, slots: Record) -> None:
    """Whether the value is just what the node asks for. If not, no exception is set: Python looks again."""
    yes = code.constant("i1", 1)
    with code.when(_is(node, Kind.ARRAY)):
        with code.when(_is_exactly(value, "PyArray_Type")):
            code.leave(matches(node, value, slots, "match_array"))
        code.leave(matches(node, value, slots, "match_scalar"))
    leave_if(_is(node, Kind.CONSTANT), node["object"].compare("eq", value))
    with code.when(_is(node, Kind.DICT)):
        _require(_is_exactly(value, "PyDict_Type"))
        _require(call(code, "i64", "PyDict_Size", value).compare("eq", node["count"]))
        with code.loop(0, node["count"]) as index:
            item = call(code, "ptr", "PyDict_GetItem", value, key(node, index))
            _require(is_set(item))
            _require(matches(child(node, index), item, slots))
        code.leave(yes)
    is_list = _is_exactly(value, "PyList_Type")
    with code.when(~is_list & ~_is_exactly(value, "PyTuple_Type")):
        _require(_is(node, Kind.NAMED_TUPLE))
        with code.when(_type_of(value).compare("ne", node["object"])):
            _require_fields(code, node, value)
    for prefix, applies in ("PyList", is_list), ("PyTuple", ~is_list):
        with code.when(applies):
            _require(call(code, "i64", f"{prefix}_Size", value).compare("eq", node["count"]))
            with code.loop(0, node["count"]) as index:
                _require(matches(child(node, index), call(code, "ptr", f"{prefix}_GetItem", value, index), slots))
    code.finish(yes)


def _require_fields(code: Function, node: Record, value: Register) -> None:
    _require(is_set(call(code, "i64", "PyType_GetFlags", _type_of(value)) & _TUPLE_SUBCLASS))
    fields = call(code, "ptr", "PyObject_GetAttr", value, process(code)["fields_name"])
    same = call(code, "i32", "PyObject_RichCompareBool", fields, node["keys"], _PY_EQ)  # fails on null
    release(fields)
    call(code, "void", "PyErr_Clear")
    _require(same.compare("eq", 1))


def _match_array(code: Function, node: Record, value: Register, slots: Record) -> None:
    array = fields_of(value)
    with code.when(array["dtype"].compare("ne", node["object"]), rarely=True):
        _require(is_set(call(code, "i8", "PyArray_EquivTypes", array["dtype"], node["object"])))
    _require(is_set(array.address("flags").load("i32") & _C_CONTIGUOUS))
    _require(array.address("rank").load("i32").resize("i64").compare("eq", node["count"]))
    with code.loop(0, node["count"]) as axis:
        given, wanted = (sizes.word(axis, "i64") for sizes in (array["dimensions"], node["items"]))
        _require(given.compare("eq", wanted) | (wanted < 0))
        with code.when(wanted < 0):
            slots["cells"].offset(~wanted, "i64").store(given)
    hold(slots, node, retain(value))
    code.finish(code.constant("i1", 1))


def _match_scalar(code: Function, node: Record, value: Register, slots: Record) -> None:
    yes, number = code.constant("i1", 1), node["number"]
    cell = slots["scalars"].offset(node["slot"] * SCALAR_BYTES)
    slots["buffers"].offset(node["slot"], "ptr").store(cell)
    with code.when(_type_of(value).compare("eq", node["scalar_type"])):
        call(code, "void", "PyArray_ScalarAsCtype", value, cell)
        code.leave(yes)
    with code.when(_is_exactly(value, "PyFloat_Type")):
        real = call(code, "double", "PyFloat_AsDouble", value)
        for kind, scalar in (Number.FLOAT32, "float"), (Number.FLOAT64, "double"):
            with code.when(number.compare("eq", kind)):
                with standard_mode(code):
                    cell.store(real.cast("fptrunc", scalar))
                code.leave(yes)
    _require(_is_exactly(value, "PyLong_Type"))
    overflow = code.stack_slot("i32")
    integer = call(code, "i64", "PyLong_AsLongLongAndOverflow", value, overflow)
    cell.store(integer)  # its low half comes first
    is_small = integer.resize("i32").resize("i64").compare("eq", integer)
    fits = number.compare("eq", Number.INT64) | number.compare("eq", Number.INT32) & is_small
    code.finish(fits & is_zero(overflow.load("i32")))


def _build(code: Function) -> None:
    """A new reference to the value of a result's node, or null with an exception set."""
    node, held = Record(code.arguments[0], Node), code.arguments[1]
    with code.when(_is(node, Kind.ARRAY)):
        code.leave(retain(held.word(node["slot"])))
    with code.when(_is(node, Kind.CONSTANT)):
        code.leave(retain(node["object"]))
    with code.when(_is(node, Kind.DICT)):
        code.leave(_filled(code, node, held, "PyDict"))
    with code.when(_is(node, Kind.LIST)):
        code.leave(_filled(code, node, held, "PyList"))
    items = _filled(code, node, held, "PyTuple")
    leave_if(_is(node, Kind.TUPLE), items)
    named = call(code, "ptr", "PyObject_CallObject", node["object"], items)
    release(items)
    code.finish(named)


def _filled(code: Function, node: Record, held: Register, prefix: str) -> Register:
    is_dict = prefix == "PyDict"
    container = call(code, "ptr", f"{prefix}_New", *([] if is_dict else [node["count"]]))
    leave_if(is_zero(container), container)

    def give_up_if(failed: Register) -> None:
        with code.when(failed, rarely=True):
            release(container)
            code.leave(null(code))

    with code.loop(0, node["count"]) as index:
        item = call(code, "ptr", "build", child(node, index).pointer, held)
        give_up_if(is_zero(item))
        status = call(code, "i32", f"{prefix}_SetItem", container, key(node, index) if is_dict else index, item)
        if is_dict:
            release(item)  # the sequences take the reference over
        give_up_if(is_set(status))
    return container
