import re

import pytest

from tests.docs.pages import ROOT, steps_of
from tests.models import befit_command

PAGE = ROOT / "docs/architecture.md"


@pytest.mark.parametrize("phase", ["import", "abi", "simplify", "tensor", "schedule", "stream", "host"])
def test_the_excerpt_is_what_the_compiler_prints(phase, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(next(step.code for step in steps_of(PAGE) if step.language == "python"), {})
    status, out, _ = befit_command("compile", "loop.jaxexport", "--cpu", "x86-64-v3", "--stop-after", phase)
    excerpt = PAGE.read_text().split(f"### {phase}\n")[1].split("```mlir\n")[1].split("\n```")[0]
    printed = iter(line.strip() for line in out.splitlines())
    assert status == 0
    for line in excerpt.splitlines():
        pattern = ".*".join(map(re.escape, line.strip().split("...")))
        assert any(re.fullmatch(pattern, each) for each in printed), line
