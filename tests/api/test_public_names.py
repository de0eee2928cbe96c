"""What a release promises to keep. A line may be added here, but never changed."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import befit
from befit.runtime.executor.calls import HostFunction, RunningCall

DOCS = Path(__file__).parents[2] / "docs"
NAMES = """Error Function KernelRegistry Module Program RecompileWarning
    compile disable enable jit load read run_passes write"""
PARAMETERS = {
    befit.compile: "(source, cpu=None, shapes=None, exact=False, weights=None, device='cpu')",
    befit.load: "(path, threads=None, verify=True, kernels=None, compile=True)",
    befit.jit: "(function=None, /, *, exact=False, weights=None, device=None, **options)",
    befit.enable: "(everything=False, report=False)",
    befit.disable: "()",
    befit.read: "(source, *, dialects=(), lazy=False)",
    befit.write: "(module, path, *, generic=False, locations=False, bytecode_version=None, target=None, "
    "strip=False, dialects=())",
    befit.run_passes: "(module, passes, *, dialects=())",
    befit.Program.save: "(self, path)",
    befit.Function.into: "(self, out, /, *args, **kwargs)",
    befit.Function.with_classes: "(self, /, *args, **kwargs)",
    befit.KernelRegistry.add: "(self, name, function)",
    befit.KernelRegistry.kernel: "(self, name)",
    HostFunction.start: "(self, *arguments)",
    RunningCall.cancel: "(self)",
    RunningCall.result: "(self, timeout=None)",
}
DIALECT_INTERFACE = {
    "befit.ir": "Attribute Builder Dialect IntegerAttr Module OpDefinition Operation Trait",
    "befit.ir.assembly": "Format",
    "befit.ir.codecs": "INTEGERS",
    "befit.ir.encoding": "Encoding",
    "befit.ir.rewriting": "Rules",
    "befit.dialects": "registry",
    "befit.dialects.stablehlo.builder": "Hlo",
}


def test_the_package_shows_its_public_names_and_no_others():
    assert [name for name in dir(befit) if not name.startswith("__")] == sorted(befit.__all__) == NAMES.split()
    assert all(getattr(befit, name).__name__ == name for name in befit.__all__)
    assert [name for name in dir(befit.KernelRegistry) if not name.startswith("_")] == ["add", "kernel"]


@pytest.mark.parametrize("function", PARAMETERS, ids=lambda function: function.__qualname__)
def test_parameters(function):
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    assert str(inspect.Signature(bare)) == PARAMETERS[function]


def test_the_dialect_interface_exists_is_listed_and_covers_the_manuals_examples():
    manual = (DOCS / "extending.md").read_text() + (DOCS / "dialects.md").read_text()
    for module, names in DIALECT_INTERFACE.items():
        assert set(names.split()) <= set(dir(importlib.import_module(module)))
        assert f"| `{module}` | `{'`, `'.join(names.split())}` |" in manual
    for module, names in re.findall(r"^from (befit\S+) import (.+)", manual, re.MULTILINE):
        assert set(names.split(", ")) <= set(DIALECT_INTERFACE[module].split())
