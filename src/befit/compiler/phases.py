"""The names of the phases, which the command line needs without the compiler's imports."""

import enum


class Phase(enum.StrEnum):
    IMPORT = "import"
    ABI = "abi"
    TENSOR = "tensor"
    STREAM = "stream"
    HOST = "host"
