"""A pytest plugin with which `befit.compile` makes code for AArch64, and each call runs in an emulated process.

Tracing, compiling and judging stay on the host, where they are over ten times as fast.
"""

import functools
import os
import pickle
import subprocess
import sys
import warnings

import befit
from befit.api.programs import load

_SERVE = "from tests.aarch64.remote import serve; serve()"


def pytest_addoption(parser):
    parser.addoption("--emulated-python", required=True)


def pytest_configure(config):
    emulator, compile_here = Emulator(config.getoption("emulated_python")), befit.compile

    def compile_for_aarch64(source, cpu=None, **options):
        program = compile_here(source, cpu=cpu or "neoverse-n1", **options)
        return program if cpu else _Remote(emulator, program)

    befit.compile = compile_for_aarch64
    befit.load = lambda path, **options: functools.partial(emulator.call, _LoadedThere(path, options), "main")
    config.pluginmanager.register(emulator)
    config.add_cleanup(emulator.stop)


class _LoadedThere:
    """A file that only the emulated process opens, as it unpickles this."""

    def __init__(self, path, options):
        self._path, self._options = path, options

    def __reduce__(self):
        return functools.partial(load, **self._options), (self._path,)


class _Remote:
    def __init__(self, emulator, program):
        self._emulator, self._program = emulator, program

    def __getattr__(self, name):
        return getattr(self._program, name)

    def __getitem__(self, name):
        return functools.partial(self._emulator.call, self._program, self._program[name].name)

    def __call__(self, /, *args, **kwargs):
        return self[self._program.default.name](*args, **kwargs)


class Emulator:
    def __init__(self, python):
        self._python, self._process, self._loaded, self._programs, self._calls = python, None, None, 0, 0

    def call(self, program, name, /, *args, **kwargs):
        if not self._process:
            self._process = subprocess.Popen(
                [self._python, "-c", _SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        is_new, self._loaded = program is not self._loaded, program
        self._programs, self._calls = self._programs + is_new, self._calls + 1
        try:
            _send((program if is_new else None, name, args, kwargs), self._process.stdin)
            result = pickle.load(self._process.stdout)
        except (EOFError, OSError):
            raise AssertionError(f"the emulated process ended with the status {self.stop()}") from None
        if isinstance(result, befit.Error):
            raise result
        return result

    def stop(self):
        process, self._process, self._loaded = self._process, None, None
        if process:
            process.communicate()
            return process.returncode
        return None

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(f"{self._programs} programs ran on AArch64, in {self._calls} calls")


def _send(message, pipe):
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve():
    assert os.uname().machine == "aarch64"
    warnings.simplefilter("error", befit.RecompileWarning)
    program = None
    while sys.stdin.buffer.peek(1):
        new, name, args, kwargs = pickle.load(sys.stdin.buffer)
        program = new or program
        try:
            _send(program[name](*args, **kwargs), sys.stdout.buffer)
        except befit.Error as error:
            _send(error, sys.stdout.buffer)
