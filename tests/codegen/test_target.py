import shutil
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from befit.codegen.target import ARCHITECTURES, Target
from befit.runtime import cpu
from befit.runtime.features import FEATURES


def test_llvm_knows_every_named_cpu(capfd):
    assert all(Target.named(name).architecture == architecture for name, architecture in ARCHITECTURES.items())
    assert capfd.readouterr().err == ""  # where LLVM complains of a name


@pytest.mark.parametrize(
    ("name", "vector_bytes", "has_fma"),
    [("x86-64", 16, False), ("ivybridge", 16, False), ("znver3", 32, True), ("alderlake", 32, True),
     ("x86-64-v4", 64, True), ("znver4", 64, True), ("neoverse-n1", 16, True)],
)  # fmt: skip
def test_a_name_gives_its_vector_unit(name, vector_bytes, has_fma):
    assert (Target.named(name).vector_bytes, Target.named(name).has_fma) == (vector_bytes, has_fma)


@pytest.mark.skipif(cpu.architecture() != "x86_64", reason="elsewhere LLVM reads /proc/cpuinfo, the host's")
def test_the_loader_finds_the_features_that_llvm_finds():
    found = llvm.get_host_cpu_features()
    assert cpu.features() == {name for name in FEATURES[cpu.architecture()] if found.get(name)}


@pytest.mark.skipif(cpu.architecture() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(
    ("emulated", "name", "missing"),
    [("Nehalem", "nehalem", ""), ("Haswell", "haswell", ""), ("Haswell,-xsave", "haswell", "avx avx2 fma f16c")],
)
def test_under_an_emulator_the_features_are_those_of_the_emulated_cpu(emulated, name, missing):
    script = "from befit.runtime import cpu; print(*cpu.features())"
    done = subprocess.run(
        ["qemu-x86_64", "-cpu", emulated, sys.executable, "-c", script], capture_output=True, text=True
    )
    assert set(done.stdout.split()) == Target.named(name).features - set(missing.split()), done.stderr
