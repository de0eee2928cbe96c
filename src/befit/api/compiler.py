"""Importing the compiler, which takes longer than it takes to compile a small model."""

import functools
import importlib

from befit.formats.collection import collection_paused
from befit.runtime import cpu


@functools.cache
def load_compiler() -> None:
    """LLVM makes the support code meanwhile. No collection runs, since it would scan a framework's whole heap."""
    with collection_paused():
        from befit.codegen.support import support_object
        from befit.codegen.workers import start_early

        start_early(functools.partial(support_object, cpu.architecture()))
        importlib.import_module("befit.compiler.builds")
