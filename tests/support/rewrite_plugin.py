"""Has every test check the rewrites that it fires, and fails a whole run that leaves some rule untested."""

import pytest

from befit.ir.rewriting import Rules
from tests.support.rewrites import Checker

BEYOND_THE_REFERENCE = {
    "the specification leaves the numbers open": ["random.fixed_draws"],
    "the callee gets its new signature in another step, so the call alone cannot run": ["calls.call"],
}
"""Rules on StableHLO that need only fire, by the reason why the reference cannot check them."""

_OTHER_DIALECTS = ("arith.", "control_flow.", "fold_subviews.", "switches.")
"""The reference runs no `arith`, `cf`, `scf` or `stream`. The tests of those passes run their programs themselves."""

_seen = {"offered": set(), "fired": set(), "checked": set()}


@pytest.fixture(autouse=True)
def checked_rewrites(request, monkeypatch):
    checker = Checker()
    monkeypatch.setattr(Rules, "_attempt", lambda *arguments: checker.attempt(*arguments))
    yield checker
    if "corpora" not in request.fixturenames:  # the tests that every checkout can run must be enough
        for key, names in _seen.items():
            names |= getattr(checker, key)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    for key, names in _seen.items():
        names.update(getattr(node, "workeroutput", {}).get(key, ()))


def _untested():
    excused = {name for names in BEYOND_THE_REFERENCE.values() for name in names}
    excused |= {name for name in _seen["offered"] if name.startswith(_OTHER_DIALECTS)}
    return sorted(_seen["offered"] - _seen["checked"] - (excused & _seen["fired"]))


def _is_whole_run(config):
    return config.args_source == pytest.Config.ArgsSource.TESTPATHS and not (
        config.option.keyword or config.getoption("lf", False)
    )


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput.update({key: sorted(names) for key, names in _seen.items()})
    elif _is_whole_run(session.config) and _untested():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if _is_whole_run(config) and _seen["offered"]:
        counts = ", ".join(f"{len(names)} {key}" for key, names in _seen.items())
        terminalreporter.line(f"rewrite rules: {counts}; untested: {', '.join(_untested()) or 'none'}")
