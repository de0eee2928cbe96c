"""The names of the phases, in order. The command line needs them without the compiler's imports."""

import enum


class Phase(enum.StrEnum):
    IMPORT = "import"
    ABI = "abi"
    SIMPLIFY = "simplify"
    TENSOR = "tensor"
    SCHEDULE = "schedule"
    STREAM = "stream"
    HOST = "host"

    def follows(self, other: "Phase | None") -> bool:
        """Whether this phase runs later than the other. None stands for the start."""
        return other is None or list(Phase).index(self) > list(Phase).index(other)
