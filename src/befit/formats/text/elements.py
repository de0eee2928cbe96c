"""The literals of `dense<...>` and `sparse<...>`.

A literal comes before its type, so it is first only delimited. Its numbers are then converted in bulk, and its
brackets are checked by comparing them with those that the type's shape would give.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from befit import limits
from befit.dialects.stablehlo.elements import real_part
from befit.formats.text import numbers
from befit.formats.text.scanner import NUMBER, STRING, Scanner
from befit.ir import (
    F16,
    F32,
    F64,
    I64,
    Attribute,
    ComplexType,
    DenseElementsAttr,
    FloatType,
    IndexType,
    IntegerType,
    TensorType,
    Type,
)
from befit.ir.dtypes import dtype_of, element_bytes
from befit.ir.rare_attributes import DenseStringsAttr, SparseElementsAttr
from befit.ir.strings import quote
from befit.ir.types import ShapedType, width_of

_BODY = re.compile(rf'(?>[^<>"/]++|{STRING}|//[^\n]*+)*+')
_COMMENT = re.compile(rf"({STRING})|//[^\n]*+")
_ITEM = re.compile(f"({NUMBER}|true|false|{STRING})", re.ASCII)
_MARK = "0"
_BULK_ITEMS = 16
_LISTED_ELEMENTS = 100
"""MLIR prints more elements than this in hexadecimal."""


class Literal(NamedTuple):
    items: list[str]
    outline: str
    """The brackets and commas, with a mark for each item."""
    position: int


def read_literal(scanner: Scanner) -> Literal:
    """`<...>`"""
    scanner.expect("<")
    position = scanner.position
    found = scanner.match(_BODY)
    assert found
    scanner.expect(">")
    parts = _ITEM.split(_COMMENT.sub(r"\1 ", found[0]) if "//" in found[0] else found[0])
    return Literal(parts[1::2], "".join(_MARK.join(parts[::2]).split()), position)


def dense(scanner: Scanner, literal: Literal, type: ShapedType) -> Attribute:
    items, element = literal.items, type.element
    is_numeric = isinstance(real_part(element), IntegerType | IndexType | FloatType)
    if is_numeric and literal.outline == _MARK and items[0].startswith('"'):
        return _from_hexadecimal(scanner, literal, type)
    unit = f"({_MARK},{_MARK})" if isinstance(element, ComplexType) else _MARK
    if literal.outline != unit and (literal.outline or type.size) and not _has_shape(literal, unit, type.shape):
        raise scanner.error(f"the elements are not a literal of type {type}", literal.position)
    if is_numeric:
        return DenseElementsAttr.from_bytes(type, _pack(scanner, literal, real_part(element)))
    if not all(item.startswith('"') for item in items):
        raise scanner.error(f"elements of type {element} must be strings", literal.position)
    strings = [scanner.unquote(item, literal.position) for item in items]
    return DenseStringsAttr(type, tuple(strings[:1] if len(set(strings)) == 1 else strings))


def sparse(scanner: Scanner, literal: Literal, type: ShapedType) -> Attribute:
    outline, depth, cut = literal.outline, 0, len(literal.outline)
    for index, character in enumerate(outline):
        depth += (character in "[(") - (character in "])")
        if character == "," and depth == 0:
            cut = index
            break
    listed = outline.count(_MARK, 0, cut)
    indices = Literal(literal.items[:listed], outline[:cut], literal.position)
    values = Literal(literal.items[listed:], outline[cut + 1 :], literal.position)
    count = 1 if indices.outline == _MARK else listed // type.rank if type.rank else indices.outline.count("[]")
    is_flat = type.rank == 1 and indices.outline.startswith(f"[{_MARK}")
    coordinates = dense(scanner, indices, TensorType((count,) if is_flat else (count, type.rank), I64))
    assert isinstance(coordinates, DenseElementsAttr)
    if count and ((coordinates.array < 0) | (coordinates.array >= type.shape)).any():
        raise scanner.error(f"an index lies outside {type}", literal.position)
    return SparseElementsAttr(type, coordinates, dense(scanner, values, TensorType((count,), type.element)))


def _has_shape(literal: Literal, outline: str, shape: Sequence[int]) -> bool:
    for size in reversed(shape[: shape.index(0) + 1] if 0 in shape else shape):
        if size * len(outline) > len(literal.outline):
            return False
        outline = f"[{','.join([outline] * size)}]"
    return outline == literal.outline


def _pack(scanner: Scanner, literal: Literal, scalar: Type) -> bytes:
    size = element_bytes(scalar)
    if size * 8 > limits.ELEMENT_BITS:
        raise scanner.error(f"elements are wider than {limits.ELEMENT_BITS} bits", literal.position)
    if len(literal.items) > _BULK_ITEMS and (data := _pack_in_bulk(literal.items, scalar)) is not None:
        return data
    packed = {
        item: numbers.read_bits(scanner, item, scalar, literal.position).to_bytes(size, "little")
        for item in dict.fromkeys(literal.items)
    }
    return b"".join([packed[item] for item in literal.items])


def _pack_in_bulk(items: list[str], scalar: Type) -> bytes | None:
    """Plain decimal items of a machine type. Anything else, errors included, is left to the exact conversion."""
    try:
        if scalar in (F16, F32, F64) and "".join(items).count(".") == len(items):
            with np.errstate(over="ignore"):
                return np.array(items, np.float64).astype(dtype_of(scalar)).tobytes()
        if isinstance(scalar, IntegerType) and scalar.width in (8, 16, 32, 64):
            return np.array(list(map(int, items)), dtype_of(scalar)).tobytes()
    except (ValueError, OverflowError):
        pass
    return None


def read_hexadecimal(scanner: Scanner, quoted: str, position: int) -> bytes:
    try:
        if quoted.startswith('"0x') and " " not in quoted:
            return bytes.fromhex(quoted[3:-1])
    except ValueError:
        pass
    raise scanner.error('expected "0x" and pairs of hexadecimal digits', position)


def _from_hexadecimal(scanner: Scanner, literal: Literal, type: ShapedType) -> Attribute:
    data, size = read_hexadecimal(scanner, literal.items[0], literal.position), element_bytes(type.element)
    if width_of(type.element) == 1:
        stored = np.frombuffer(data, np.uint8)
        if 1 < len(data) == (type.size + 7) // 8:  # older releases of MLIR print a bit for each boolean
            stored = np.unpackbits(stored, count=type.size, bitorder="little")
        data = (stored != 0).tobytes()
    if len(data) not in (size, size * type.size):
        raise scanner.error(f"{len(data)} bytes are not the elements of {type}", literal.position)
    return DenseElementsAttr.from_bytes(type, data)


def spell_elements(attribute: Attribute, hexadecimal: bool = True) -> str:
    """What stands between the angle brackets."""
    assert isinstance(attribute, DenseElementsAttr | DenseStringsAttr)
    type = attribute.type
    if type.size == 0:
        return ""
    if isinstance(attribute, DenseStringsAttr):
        return _nested(list(map(quote, attribute.values)), type.shape)
    data, size = memoryview(attribute.data), element_bytes(type.element)
    if data[size:] == data[: len(data) - size]:
        data = data[:size]
    elif hexadecimal and type.size > _LISTED_ELEMENTS:
        return f'"0x{data.hex().upper()}"'
    scalar = real_part(type.element)
    step = element_bytes(scalar)
    patterns = (int.from_bytes(data[at : at + step], "little") for at in range(0, len(data), step or 1))
    items = [numbers.spell_bits(bits, scalar) for bits in patterns] or ["0"]
    if scalar is not type.element:
        items = [f"({real},{imaginary})" for real, imaginary in zip(items[::2], items[1::2])]
    return _nested(items, type.shape)


def _nested(items: list[str], shape: Sequence[int]) -> str:
    for size in reversed(shape) if len(items) > 1 else ():
        items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
    return items[0]
