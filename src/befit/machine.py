"""What the compiler knows of the machine that it compiles for. Every width, cache budget and rate comes from here.

A GPU is described as one of its threads sees it: with no vectors, and no cache of its own.
"""

from dataclasses import dataclass

CACHE_LINE = 64
"""The same for every machine, so that weights are laid out once and serve any build."""

_CACHE_KILOBYTES = {
    256: "nehalem westmere sandybridge ivybridge haswell broadwell skylake cortex-a53 cortex-a55",
    1024: "sapphirerapids emeraldrapids graniterapids neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1",
}


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    """What the code is tuned for, in LLVM's name. It adds no instructions."""
    features: frozenset[str]
    """The instruction set extensions that the code may use, in LLVM's names."""

    # What one core does in a cycle. These are near enough the same on all that befit runs on.
    vector_multiply_adds = 2
    vector_loads = 2
    multiply_add_latency = 4
    copied_bytes = 16
    cached_bytes = 32
    """From the second-level cache."""
    streamed_bytes = 6
    """From beyond its own caches, while the other cores do the same."""

    first_cache_bytes = 32 << 10

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def is_gpu(self) -> bool:
        return self.architecture == "nvptx64"

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def byte_dots(self) -> str:
        """Whether one instruction adds four products of bytes: "mixed" for unsigned by signed ones, or "signed"."""
        has_vnni = ("avx512vnni" if "avx512f" in self.features else "avxvnni") in self.features
        return "mixed" if has_vnni else "signed" if "dotprod" in self.features else ""

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 4 if self.is_gpu else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or not self.is_x86 else 16

    def lanes(self, element_bytes: int) -> int:
        """Narrow elements are mostly computed on as 32-bit ones."""
        return max(1, self.vector_bytes // max(4, element_bytes))

    @property
    def cache_bytes(self) -> int:
        """The second-level cache that one thread can count on: half of it, on servers with two threads to a core."""
        return next((size for size, names in _CACHE_KILOBYTES.items() if self.cpu in names.split()), 512) << 10

    @property
    def working_set_bytes(self) -> int:
        """What a kernel may keep in that cache, while other data streams through it."""
        return 0 if self.is_gpu else min(self.cache_bytes // 2, 384 << 10)

    @property
    def member_limits(self) -> tuple[int, int, int]:
        """For a tile of an ensemble: the most bytes of an arena on its thread's stack. Larger arenas lie in the
        caller's, and the most of them, and of their bytes, bound the threads."""
        return (16 << 10, 1 << 16, 1 << 30) if self.is_gpu else (128 << 10, 64, 32 << 20)

    @property
    def reread_bytes(self) -> int:
        """An operand up to this size is near enough to be read again for each tile."""
        return 2 * max(self.cache_bytes, 512 << 10)
