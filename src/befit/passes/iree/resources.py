"""What the passes know of the two kinds of buffer, `!stream.resource<...>` and `!util.buffer`."""

from befit.dialects.util import BUFFER
from befit.ir import INDEX, Builder, Operation, Value

SUBVIEWS = ("stream.resource.subview", "util.buffer.subspan")
SIZES = ("stream.resource.size", "util.buffer.size")

_SIZE_OPERANDS = {"stream.resource.alloc": 0, "stream.async.transfer": 2, **dict.fromkeys(SUBVIEWS, 3)}


def subview_behind(value: Value) -> Operation | None:
    """The op that made a value, if that is a subview. Its operands are the source, its size, an offset and a length."""
    return value.producer if value.producer and value.producer.name in SUBVIEWS else None


def stated_size(value: Value) -> Value | None:
    """The size of a resource, if the op that made it was told."""
    op = value.producer
    if op and op.name == "stream.timepoint.await":
        return op.operands[len(op.results) + value.index]
    return op.operands[_SIZE_OPERANDS[op.name]] if op and op.name in _SIZE_OPERANDS else None


def size_of(builder: Builder, value: Value) -> Value:
    return stated_size(value) or builder.create(SIZES[value.type is BUFFER], [value], [INDEX]).result


def subview(builder: Builder, source: Value, size: Value, offset: Value, length: Value) -> Value:
    return builder.create(SUBVIEWS[source.type is BUFFER], [source, size, offset, length], [source.type]).result
