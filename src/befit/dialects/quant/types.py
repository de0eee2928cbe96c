"""Uniformly quantized elements: a stored integer `q` stands for `(q - zero_point) * scale`."""

from befit.ir import IntegerType, Type


class UniformQuantizedType(Type):
    storage: IntegerType
    """Signless for signed storage, as `i8` is spelled; unsigned for `u8`."""
    expressed: Type
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    storage_min: int
    storage_max: int
    axis: int | None = None
    """The dimension along which scales and zero points vary, or None if there is one of each."""
