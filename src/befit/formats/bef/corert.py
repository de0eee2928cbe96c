"""BEF's dtypes and shapes as IR. Those that MLIR lacks are spelled in TFRT's `corert` dialect."""

import re

from befit.errors import Error
from befit.formats.bef.attributes import Code
from befit.ir import Attribute, ComplexType, DialectAttr, DialectType, FloatType, IntegerType, Type

DTYPES: dict[int, Type] = {
    **{Code[f"I{width}"]: IntegerType(width) for width in (1, 8, 16, 32, 64)},
    **{Code[f"UI{width}"]: IntegerType(width, "u") for width in (8, 16, 32, 64)},
    **{Code[name.upper()]: FloatType(name) for name in ("f16", "bf16", "f32", "f64")},
    **{Code[f"COMPLEX{2 * width}"]: ComplexType(FloatType(f"f{width}")) for width in (32, 64)},
    **{code: DialectType("corert", code.name.lower()) for code in Code if Code.STRING <= code <= Code.QINT32},
}

_CODES = {type: code for code, type in DTYPES.items()}
_SHAPE = re.compile(r"shape<(\*|(?:\?|\d{1,18})(?:x(?:\?|\d{1,18}))*|)>", re.ASCII)


def dtype_code(type: Type) -> int:
    """0 for a type that is no dtype. Signed and signless integers have the same code."""
    if isinstance(type, IntegerType) and (type.sign == "s" or type.width == 1):
        type = IntegerType(type.width)
    return _CODES.get(type, 0)


def is_shape(attribute: Attribute) -> bool:
    return isinstance(attribute, DialectAttr) and attribute.dialect == "corert" and attribute.body.startswith("shape")


def dimensions_of(shape: Attribute) -> tuple[int, ...] | None:
    """Of `#corert.shape<2x?>`, with -1 for `?`. None if it is unranked."""
    assert isinstance(shape, DialectAttr)
    if not (found := _SHAPE.fullmatch("".join(shape.body.split()))):
        raise Error(f"#corert.{shape.body} is not a shape")
    sizes = filter(None, found[1].split("x"))
    return None if found[1] == "*" else tuple(-1 if size == "?" else int(size) for size in sizes)


def shape_attribute(dimensions: tuple[int, ...] | None) -> Attribute:
    body = "*" if dimensions is None else "x".join("?" if size < 0 else str(size) for size in dimensions)
    return DialectAttr("corert", f"shape<{body}>")
