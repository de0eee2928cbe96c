"""The element types, by their numbers in `TensorProto.DataType`."""

from befit.ir import BF16, F16, F32, F64, I1, ComplexType, FloatType, IntegerType, Type

_SIGNED = {3: 8, 5: 16, 6: 32, 7: 64, 22: 4, 26: 2}
_UNSIGNED = {2: 8, 4: 16, 12: 32, 13: 64, 21: 4, 25: 2}
_NARROW = {17: "f8E4M3FN", 18: "f8E4M3FNUZ", 19: "f8E5M2", 20: "f8E5M2FNUZ", 23: "f4E2M1FN", 24: "f8E8M0FNU"}

ELEMENTS: dict[int, Type] = {
    1: F32, 9: I1, 10: F16, 11: F64, 14: ComplexType(F32), 15: ComplexType(F64), 16: BF16,
    **{number: IntegerType(width) for number, width in _SIGNED.items()},
    **{number: IntegerType(width, "u") for number, width in _UNSIGNED.items()},
    **{number: FloatType(name) for number, name in _NARROW.items()},
}  # fmt: skip
