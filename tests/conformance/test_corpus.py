"""Every case of StableHLO's `testdata` and `interpret` suites, on every engine."""

import pytest

from tests.conformance.cases import read_cases
from tests.conformance.engines import ENGINES
from tests.conformance.judge import is_only_rounding, verdict
from tests.known_failures import KNOWN_FAILURES

SHARDS = 16


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("suite", ["interpret", "testdata"])
def test_stablehlo_suite(corpora, suite, shard):
    paths = sorted((corpora / "stablehlo" / suite).glob("*.mlir"))[shard::SHARDS]
    cases, faults = [case for path in paths for case in read_cases(path)], {}
    for case in cases:
        for name, engine in ENGINES.items():
            results = engine(case.module, case.arguments)
            if fault := verdict(case, results):
                faults[case.name] = f"{name}: {fault}"
                assert is_only_rounding(case, results), f"{case.name}, {name}: {fault}"
    assert cases
    assert faults.keys() == {case.name for case in cases} & KNOWN_FAILURES.keys(), faults
