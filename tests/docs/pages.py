"""The pages of the manual, and the code in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_OUTPUT = re.compile(r"\s*```text\n(.*?)```", re.DOTALL)
_SPAN = re.compile(r"`((?:befit|python|pytest|pip|\./run) [^`]*|tests/\S+\.sh)`")
_SHOWN_ONLY = {"text", "mlir", "llvm", "c", "json"}


class Step(NamedTuple):
    language: str
    """python or sh."""
    code: str
    line: int
    output: str | None
    """What it prints: the `text` block that directly follows Python, or the lines after a `$` in a `console` block."""


def steps_of(page):
    text = page.read_text()
    for block in _FENCE.finditer(text):
        (language, code), line = block.groups(), text.count("\n", 0, block.start(2))
        if language == "python":
            output = _OUTPUT.match(text, block.end())
            yield Step(language, code, line, output and output[1])
        elif language == "sh":
            yield from (Step("sh", each, line, None) for each in code.replace("\\\n", "").splitlines())
        elif language == "console":
            sessions = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE)
            yield from (Step("sh", command, line, output) for command, output in sessions)
        else:
            assert language in _SHOWN_ONLY, f"{page.name}:{line}: no test runs a block of the language '{language}'"


def commands_in_prose(page):
    return [" ".join(span.split()) for span in _SPAN.findall(prose_of(page))]


def prose_of(page):
    return _FENCE.sub("", page.read_text())
