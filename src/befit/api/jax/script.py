"""What `befit python` runs in a fresh interpreter: a script, with befit enabled from the moment that it imports JAX.

Importing JAX any sooner would pass over the environment variables that a script sets ahead of its imports.
"""

import importlib.abc
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import TracebackType
from typing import Any

from befit.errors import Error

_run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` itself calls


def main(everything: bool, report: bool, is_module: bool) -> None:
    """`sys.argv` has the script or the module, and its arguments, from the second place on."""

    def enable() -> None:
        import befit

        try:
            befit.enable(everything, report)
        except Error as error:
            sys.exit(f"error: {error}")

    sys.meta_path.insert(0, _AfterImport("jax", enable))
    del sys.argv[0]
    target = sys.argv[0]
    sys.excepthook = _show_without_our_frames
    if is_module:
        sys.path.insert(0, os.getcwd())
        _run_module(target)
    elif pkgutil.get_importer(target):  # a folder or a zip file
        sys.path.insert(0, target)
        _run_module("__main__", alter_argv=False)
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
        names, path = vars(sys.modules["__main__"]), os.path.abspath(target)
        names["__file__"] = path
        exec(compile(Path(path).read_bytes(), path, "exec"), names)


def _show_without_our_frames(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    while trace and trace.tb_frame.f_code.co_filename in ("<string>", __file__, _run_module.__code__.co_filename):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_act(module: Any) -> None:
                load(module)
                if module.__name__ == name:  # a loader may serve many modules
                    self._action()

            spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec
