"""The standard's own tests, but for those that only spell out a function which the reader expands anyway."""

import pytest

from tests.importers.onnx import node_tests

SHARES = 8


@pytest.mark.parametrize("share", range(SHARES))
def test_each_passes_or_is_a_known_failure(share):
    names = [name for name in node_tests.cases() if "_expanded" not in name][share::SHARES]
    verdicts = {name: node_tests.verdict(name) for name in names}
    assert len(names) > 100
    assert {name: x for name, x in verdicts.items() if (x == "passes") == node_tests.is_known_failure(name)} == {}
