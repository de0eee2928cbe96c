"""Finding the machine to compile for: this one, or one by LLVM's name."""

from __future__ import annotations

import difflib
import functools
import sys

import llvmlite.binding as llvm

from befit.errors import Error
from befit.machine import Machine
from befit.runtime import cpu as machine
from befit.runtime.cuda import convention as cuda
from befit.runtime.features import FEATURES

BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}
"""LLVM's name for the CPU that has no extensions."""

_NAMES = {
    "x86_64": """
        x86-64 x86-64-v2 x86-64-v3 x86-64-v4 nehalem westmere sandybridge ivybridge haswell broadwell skylake
        skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server tigerlake rocketlake
        sapphirerapids emeraldrapids graniterapids alderlake raptorlake meteorlake arrowlake lunarlake sierraforest
        silvermont goldmont tremont gracemont znver1 znver2 znver3 znver4 znver5""",
    "aarch64": """
        aarch64 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76 cortex-a78 cortex-x1 neoverse-n1 neoverse-n2
        neoverse-v1 neoverse-v2 ampere1 a64fx apple-m1 apple-m2 apple-m3 apple-m4""",
}
ARCHITECTURES = {name: architecture for architecture, names in _NAMES.items() for name in names.split()}


class Target(Machine):
    """A machine that LLVM can make code for."""

    @staticmethod
    @functools.cache
    def host() -> Target:
        if sys.platform != "linux" or machine.architecture() not in BASELINES:
            raise Error(f"befit runs on Linux on x86-64 or AArch64, not on {sys.platform} on {machine.architecture()}")
        baseline, name = Target.baseline(machine.architecture()), llvm.get_host_cpu_name()
        return Target(baseline.triple, name, machine.features())

    @staticmethod
    def baseline(architecture: str) -> Target:
        return Target(f"{architecture}-unknown-linux-gnu", BASELINES[architecture], frozenset())

    @staticmethod
    @functools.cache
    def named(name: str) -> Target:
        """`name` is "host", or LLVM's name for a CPU."""
        if name in ("host", "native"):
            return Target.host()
        if name not in ARCHITECTURES:
            near = difflib.get_close_matches(name, ARCHITECTURES) or ["host", *ARCHITECTURES]
            raise Error(f"unknown CPU '{name}'; try {', '.join(near)}")
        baseline = Target.baseline(ARCHITECTURES[name])
        cpu = baseline.cpu if name == baseline.architecture else name
        return Target(baseline.triple, cpu, _features_of(cpu, baseline))

    @staticmethod
    def gpu() -> Target:
        return Target("nvptx64-nvidia-cuda", "sm_{}{}".format(*cuda.OLDEST), frozenset({cuda.FEATURE}))

    def launcher(self) -> Target:
        """The CPU that the entries run on. To start a GPU's kernels, any of this architecture will do."""
        return Target.baseline(Target.host().architecture) if self.is_gpu else self

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        if self.is_gpu:
            return llvm.Target.from_triple(self.triple).create_target_machine(cpu=self.cpu, features="+ptx70", opt=2)
        features = ",".join(f"+{feature}" for feature in sorted(self.features))
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=BASELINES[self.architecture], features=features, opt=2, reloc="pic", codemodel="small"
        )


def _features_of(cpu: str, baseline: Target) -> frozenset[str]:
    """LLVM's interface lists no CPU's features, but its inliner tells: it refuses a callee that needs one more."""
    candidates = FEATURES[baseline.architecture]
    body = "{ fence seq_cst ret void }"
    probes = [
        f'define internal void @probe{number}() "target-cpu"="{cpu}" "target-features"="+{feature}" {body}'
        for number, feature in enumerate(candidates)
    ]
    calls = [f"call void @probe{number}()" for number in range(len(candidates))]
    text = "\n".join([*probes, f'define void @caller() "target-cpu"="{cpu}" {{', *calls, "ret void }"])
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = baseline.triple
        builder = llvm.create_pass_builder(baseline.machine(), llvm.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        refused = {function.name for function in module.functions}
    return frozenset(feature for number, feature in enumerate(candidates) if f"probe{number}" not in refused)
