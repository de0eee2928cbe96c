"""Standard streams that are full or closed."""

import os
import subprocess
import sys

import pytest

from tests.models import layer, saved


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    (folder / "model.jaxexport").write_bytes(layer())
    saved(layer(), folder / "model.bef")
    return folder


def in_shell(folder, line, unbuffered="", **streams):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    command = ["sh", "-c", f'exec "$0" -m befit {line}', sys.executable]
    done = subprocess.run(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, **streams)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("redirection", "reason"), [(">/dev/full", "No space left on device"), (">&-", "Bad file descriptor")]
)
@pytest.mark.parametrize(
    "line",
    ["run model.bef --random", "run model.bef --random -o -", "check model.jaxexport", "inspect model.bef",
     "bench model.bef --seconds 0", "compile model.jaxexport -o -", "opt model.jaxexport", "--version", "--help"],
)  # fmt: skip
def test_output_that_cannot_be_written_is_one_line_of_error(folder, line, redirection, reason):
    assert in_shell(folder, f"{line} {redirection}") == (1, f"error: cannot write to standard output: {reason}\n")


@pytest.mark.parametrize("line", ["run model.bef --random", "--help"])
def test_so_it_is_without_a_buffer(folder, line):
    status, message = in_shell(folder, f"{line} >/dev/full", unbuffered="1")
    assert status == 1 and message.startswith("error: ") and message.endswith("No space left on device\n")


def test_a_reader_that_has_left_gets_no_message(folder):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert in_shell(folder, "run model.bef --random", stdout=pipe) == (1, "")


def test_closed_streams_matter_only_to_a_command_that_uses_them(folder):
    assert in_shell(folder, "compile model.jaxexport -o again.bef <&- >&- 2>&-") == (0, "")
    assert (folder / "again.bef").read_bytes() == (folder / "model.bef").read_bytes()
    assert in_shell(folder, "run - --random <&-") == (1, "error: cannot read standard input: Bad file descriptor\n")
