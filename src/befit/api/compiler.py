"""Importing the compiler, which takes longer than it takes to compile a small model."""

import functools
import importlib
import importlib.util

from befit.errors import Error
from befit.formats.collection import collection_paused
from befit.runtime import cpu

_NEEDED = {
    "llvmlite": "'llvmlite>=0.47,<0.51'",
    "flatbuffers": "flatbuffers",
    "google_crc32c": "google-crc32c protobuf",
}


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@functools.cache
def load_compiler() -> None:
    """LLVM makes the support code meanwhile. No collection runs, since it would scan a framework's whole heap."""
    if missing := [package for module, package in _NEEDED.items() if not _is_installed(module)]:
        raise Error(f"this needs befit's compiler, and only its runtime is installed: pip install {' '.join(missing)}")
    with collection_paused():
        from befit.codegen.support import support_objects
        from befit.codegen.workers import start_early

        start_early(functools.partial(support_objects, cpu.architecture()))
        importlib.import_module("befit.compiler.builds")
