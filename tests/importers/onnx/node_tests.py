"""The `onnx` package's node tests, in native code.

    python -m tests.importers.onnx.node_tests [PATTERN]

Counts those on plain tensors in the default domain. The exit status is 1 if one fails that is no known failure.
"""

import argparse
import collections
import functools
import os
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx

import befit
from befit.importers.onnx.functions import all_nodes
from tests.known_failures import ONNX_NODE_TESTS


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    def is_plain(graph):
        types = [x.type for x in (*graph.input, *graph.output)]
        has_tensors = all(
            x.HasField("tensor_type") and x.tensor_type.elem_type != onnx.TensorProto.STRING for x in types
        )
        return has_tensors and not any(node.domain for node in all_nodes(graph.node))

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases(None) if is_plain(case.model.graph)}


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(model, data_sets, rtol, atol):
    """One of "passes", "refused: ..." and "draws", or else it raises. Random numbers are no more than of the right
    type."""
    try:
        program = befit.compile(model)
        runs = [(program(*map(array, inputs)), outputs) for inputs, outputs in data_sets]
    except befit.Error as error:
        return f"refused: {error}"
    for results, outputs in runs:
        for got, wanted in zip(results.values(), map(array, outputs), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (got.dtype, got.shape, wanted.shape)
            agrees = got == wanted
            if got.dtype.kind not in "iub" and "int" not in got.dtype.name:
                # As in the package's own runner, bfloat16 may be two of its steps away.
                share = max(rtol, 2**-6) if got.dtype.name == "bfloat16" else rtol
                agrees = np.isclose(got.astype(np.float64), wanted.astype(np.float64), share, atol, equal_nan=True)
            if not agrees.all() and "seed" in program.functions:
                return "draws"
            assert agrees.all(), f"{got[~agrees][:3]} for {wanted[~agrees][:3]}, at {np.sum(~agrees)} of {got.size}"
    return "passes"


def verdict(name):
    case = cases()[name]
    try:
        return outcome(case.model, case.data_sets, case.rtol, case.atol)
    except Exception as error:
        return f"differs: {type(error).__name__}: {error}"


def is_known_failure(name):
    return any(re.fullmatch(f"test_({pattern})", name) for pattern in ONNX_NODE_TESTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="")
    pattern, os.environ["BEFIT_NO_CACHE"] = parser.parse_args().pattern, "1"
    names, counts = [name for name in cases() if re.search(pattern, name)], collections.Counter()
    with ProcessPoolExecutor() as pool:
        for name, result in zip(names, pool.map(verdict, names, chunksize=4)):
            counts[result.partition(":")[0]] += 1
            if result != "passes" and not is_known_failure(name):
                counts["unexpected"] += 1
                print(name, " ".join(result.split())[:300], flush=True)
    print(f"{len(names)} cases: {dict(counts)}")
    return "unexpected" in counts


if __name__ == "__main__":
    sys.exit(main())
