"""What the compiler knows of the CPU that it compiles for. Every width, cache budget and rate comes from here."""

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
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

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
        return min(self.cache_bytes // 2, 384 << 10)

    @property
    def reread_bytes(self) -> int:
        """An operand up to this size is near enough to be read again for each tile."""
        return 2 * max(self.cache_bytes, 512 << 10)
