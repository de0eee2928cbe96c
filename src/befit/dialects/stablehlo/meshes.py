"""What StableHLO has for programs on several devices: meshes, the groups that their axes form, and futures."""

from befit.ir import ArrayAttr, Attribute, Type


class MeshAxis(Attribute):
    name: str
    size: int


class Mesh(Attribute):
    axes: ArrayAttr
    device_ids: Attribute | None = None


class SubAxisInfo(Attribute):
    pre_size: int
    size: int


class AxisRef(Attribute):
    name: str
    sub_axis_info: SubAxisInfo | None = None


class ReplicaGroupMeshAxes(Attribute):
    mesh: Attribute
    """A `Mesh`, or a reference to a symbol."""
    axes: ArrayAttr


class FutureType(Type):
    types: tuple[Type, ...]
