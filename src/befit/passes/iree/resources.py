"""What the passes know of the two kinds of buffer, `!stream.resource<...>` and `!util.buffer`."""

from befit.ir import INDEX, Builder, DialectType, Operation, Type, Value

SUBVIEWS = ("stream.resource.subview", "util.buffer.subspan")
SIZES = ("stream.resource.size", "util.buffer.size")

_SIZE_OPERANDS = {"stream.resource.alloc": 0, "stream.async.transfer": 2, **dict.fromkeys(SUBVIEWS, 3)}


def is_resource(type: Type) -> bool:
    if not isinstance(type, DialectType):
        return False
    return (type.dialect, type.body.partition("<")[0]) in (("stream", "resource"), ("util", "buffer"))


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
    return stated_size(value) or builder.create(SIZES[_is_buffer(value)], [value], [INDEX]).result


def subview(builder: Builder, source: Value, size: Value, offset: Value, length: Value) -> Value:
    return builder.create(SUBVIEWS[_is_buffer(source)], [source, size, offset, length], [source.type]).result


def _is_buffer(value: Value) -> bool:
    return value.type is DialectType("util", "buffer")
