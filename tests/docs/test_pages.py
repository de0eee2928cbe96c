"""Every command and code block of the README and the docs.

A page runs from top to bottom in a folder of its own. Commands that install or measure are tested apart from their
pages, since they need the network or minutes. With BEFIT_BENCHMARKS=1 the measurements run in full.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.docs.givens import provide
from tests.docs.pages import PAGES, ROOT, commands_in_prose, prose_of, steps_of
from tests.models import befit_command

MEASURES = re.compile(r"python (benchmarks/|tools/|-m tests\.)")
INSTALLS = re.compile(r"(python -m )?pip install |\./run |tests/\S+\.sh")
NEEDS_A_FRAMEWORK = "tests/with_frameworks.sh installs it and runs this test"

UP_TO_ITS_ARGUMENTS = """
import argparse, os, runpy, sys
parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda parser: (parse(parser), sys.exit())
is_module = sys.argv[1] == "-m"
del sys.argv[: 1 + is_module]
if is_module:
    runpy.run_module(sys.argv[0], run_name="__main__")
else:
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__" if "parse_args" in open(sys.argv[0]).read() else "imported")
"""


def words_of(command):
    return [os.path.expandvars(word) for word in shlex.split(command, comments=True)]


def commands_like(pattern):
    in_blocks = (step.code for page in PAGES for step in steps_of(page) if step.language == "sh")
    in_prose = (command for page in PAGES for command in commands_in_prose(page))
    return sorted({each.partition(" #")[0].strip() for each in (*in_blocks, *in_prose) if pattern.match(each)})


def run_command(command):
    """The exit status, and all that it printed. befit's own commands spare the start of a process."""
    words = words_of(command)
    if words[:1] == ["befit"] and words[1:2] != ["python"] and not re.search(r"[|<>&;]", command):
        status, out, err = befit_command(*words[1:])
        return status, out + err
    assert "ray_inference" not in command, "only tests/test_examples.py keeps Ray on this machine"
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    done = subprocess.run(shell, capture_output=True, text=True, env=os.environ | path, timeout=600)
    return done.returncode, done.stdout + done.stderr


def check_command(command, output=None):
    if not MEASURES.match(command) and not INSTALLS.match(command):
        status, printed = run_command(command)
        assert status == int((output or "").startswith("error: ")), f"{command}\n{printed}"
        assert output is None or printed.strip() == output.strip()


def check_mention(command):
    """A command in prose that names no real file stands for many. Its name and its options must exist."""
    words = words_of(command)
    if words[0] == "befit" and not re.search(r" \w+\.[a-z]+\b", command):
        name = [word for word in words[1:2] if word.islower() and word.isalpha()]
        status, out, _ = befit_command(*name, "--help")
        assert status == 0 and {word for word in words if re.match(r"--?[a-z]", word)} <= set(re.split(r"[\s,]", out))
    else:
        check_command(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, saved_models, tmp_path, monkeypatch):
    if page.name == "pytorch.md":
        pytest.importorskip("torch_mlir", reason=NEEDS_A_FRAMEWORK)
    monkeypatch.chdir(tmp_path)
    names = provide(page, saved_models)
    for step in steps_of(page):
        if step.language == "sh":
            check_command(step.code, step.output)
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile("\n" * step.line + step.code, page, "exec"), names)
        assert step.output in (None, printed.getvalue())
    for command in commands_in_prose(page):
        check_mention(command)


@pytest.mark.parametrize("command", commands_like(MEASURES))
def test_a_measurement_starts(command):
    """By default it imports all that it needs and parses its arguments, but measures nothing."""
    arguments = words_of(command)[1:]
    assert all((ROOT / word).exists() for word in arguments if word.endswith(".py"))
    rehearsal = [] if os.environ.get("BEFIT_BENCHMARKS") else ["-c", UP_TO_ITS_ARGUMENTS]
    done = subprocess.run([sys.executable, *rehearsal, *arguments], cwd=ROOT, capture_output=True, text=True)
    if missing := re.search(r"No module named '(gguf|keras|tensorflow|torch|xdsl)'", done.stderr):
        pytest.skip(f"needs {missing[1]}: {NEEDS_A_FRAMEWORK}")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("command", commands_like(INSTALLS))
def test_an_installation_is_one_that_the_scripts_make(command):
    """.ci/run, tests/installation.sh and tests/with_frameworks.sh run these."""
    program, *arguments = words_of(command.removeprefix("python -m "))
    scripts = "".join(path.read_text() for path in (ROOT / ".ci/run", *ROOT.glob("tests/*.sh")))
    if program != "pip":
        assert os.access(ROOT / program, os.X_OK) and (program != "./run" or f"./run {arguments[0]}" in scripts)
        return
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    known = {re.match(r"[\w-]+", each)[0] for extra in extras.values() for each in extra} | set(scripts.split())
    for wanted in (word for word in arguments[1:] if not word.startswith("-")):
        if own := re.fullmatch(r"\.(?:\[(.*)\])?", wanted):
            assert not own[1] or set(own[1].split(",")) <= set(extras)
        else:
            assert wanted in known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    prose = prose_of(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([\w-]+))?\)", re.sub(r"`[^`]*`", "", prose)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target
    for path in re.findall(r"`([\w./-]+/[\w.-]*(?:\.py|\.sh|\w/))`", prose):
        assert (ROOT / path).exists() or any((ROOT / "src").rglob(path)), path
