"""Affine maps and integer sets as LLVM 24 stores them. befit writes them as text, which every release reads."""

from typing import Literal

from befit import limits
from befit.ir.encoding import Reader
from befit.ir.rare_attributes import AffineBinary, AffineExpr, AffineLeaf, AffineMapAttr, IntegerSetAttr, identity_map

_DIM, _SYMBOL, _CONSTANT = range(3)
_OPERATORS: dict[int, Literal["+", "*", "mod", "floordiv", "ceildiv"]] = {
    3: "+", 4: "*", 5: "mod", 6: "floordiv", 7: "ceildiv",
}  # fmt: skip
_IDENTITY, _PERMUTATION, _PROJECTION, _GENERAL = range(4)


def read_map(reader: Reader) -> AffineMapAttr:
    dims, kind = divmod(reader.unsigned(), 4)
    _bounded(dims, reader)
    if kind == _IDENTITY:
        return identity_map(dims)
    if kind == _GENERAL:
        symbols = _bounded(reader.unsigned(), reader)
        return AffineMapAttr(dims, symbols, reader.list(lambda: _read_expression(reader, dims, symbols)))
    count = dims if kind == _PERMUTATION else reader.count()
    return AffineMapAttr(dims, 0, tuple(_read_variable(reader, "dim", dims) for _ in range(count)))


def read_set(reader: Reader) -> IntegerSetAttr:
    dims, symbols = _bounded(reader.unsigned(), reader), _bounded(reader.unsigned(), reader)
    constraints = reader.list(lambda: _read_expression(reader, dims, symbols))
    return IntegerSetAttr(dims, symbols, constraints, tuple(reader.boolean() for _ in constraints))


def _bounded(count: int, reader: Reader) -> int:
    if count > limits.AFFINE_VARIABLES:
        raise reader.error(f"an affine map or set has {count} variables, more than {limits.AFFINE_VARIABLES}")
    return count


def _read_variable(reader: Reader, kind: Literal["dim", "symbol"], count: int) -> AffineLeaf:
    if (position := reader.unsigned()) >= count:
        raise reader.error(f"an affine expression uses {kind} {position} of {count}")
    return AffineLeaf(kind, position)


def _read_expression(reader: Reader, dims: int, symbols: int, depth: int = 0) -> AffineExpr:
    code = reader.unsigned()
    if code == _DIM:
        return _read_variable(reader, "dim", dims)
    if code == _SYMBOL:
        return _read_variable(reader, "symbol", symbols)
    if code == _CONSTANT:
        return AffineLeaf("constant", reader.signed())
    if code not in _OPERATORS:
        raise reader.error(f"unknown affine operator {code}")
    if depth >= limits.BYTECODE_ENTRY_DEPTH:
        raise reader.error(f"an affine expression nests over {limits.BYTECODE_ENTRY_DEPTH} deep")
    left = _read_expression(reader, dims, symbols, depth + 1)
    return AffineBinary(_OPERATORS[code], left, _read_expression(reader, dims, symbols, depth + 1))
