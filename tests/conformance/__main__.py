"""Counts the cases that pass: `python -m tests.conformance CORPORA ENGINE [PATTERN]`."""

import argparse
import collections
from pathlib import Path

import befit
from tests.conformance.cases import read_cases
from tests.conformance.engines import ENGINES, cuda
from tests.conformance.judge import verdict

engines = ENGINES | {"cuda": cuda}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", type=Path)
parser.add_argument("engine", choices=engines)
parser.add_argument("pattern", nargs="?", default="*")
options = parser.parse_args()

for suite in ("interpret", "testdata"):
    counts = collections.Counter()
    for path in sorted((options.corpora / "stablehlo" / suite).glob(f"{options.pattern}.mlir")):
        for case in read_cases(path):
            try:
                fault = verdict(case, engines[options.engine](case.module, case.arguments))
                outcome = "wrong" if fault else "right"
            except befit.Error as error:
                outcome, fault = "refused", error
            counts[outcome] += 1
            if fault:
                print(f"{outcome} {case.name}: {fault}")
    print(f"{suite}: {counts['right']} right, {counts['wrong']} wrong, {counts['refused']} refused")
