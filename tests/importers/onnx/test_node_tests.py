"""The standard's own tests, but for those that only spell out a function which the reader expands anyway."""

import re

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import befit
from tests.importers.onnx import node_tests

SHARES = 8


@pytest.mark.parametrize("share", range(SHARES))
def test_each_passes_or_is_a_known_failure(share):
    names = [name for name in node_tests.cases() if "_expanded" not in name][share::SHARES]
    verdicts = {name: node_tests.verdict(name) for name in names}
    assert len(names) > 100
    assert {name: x for name, x in verdicts.items() if (x == "passes") == node_tests.is_known_failure(name)} == {}


def by_reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)[0]


def by_runtime(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


def by_exact_inverse(model, feed):
    spectrum = next(iter(feed.values())).astype(np.float64)
    signal = np.fft.ifft(spectrum[..., 0] + 1j * spectrum[..., 1], axis=1)
    return np.stack([signal.real, signal.imag], -1)


@pytest.mark.parametrize(
    ("pattern", "judge"),
    [
        (r"logsoftmax_small_log_probability.*_expanded(_ver18)?", by_reference),
        (r"attention_4d_causal_fp16.*|averagepool_3d_dilations_large_.*_is_1_ceil_mode_is_True", by_runtime),
        (r"dft_inverse(_opset19)?", by_exact_inverse),
    ],
)
def test_where_the_stored_result_differs_another_implementation_agrees(pattern, judge):
    chosen = [case for name, case in node_tests.cases().items() if re.fullmatch(f"test_({pattern})", name)]
    assert chosen
    for case in chosen:
        feed = {x.name: node_tests.array(array) for x, array in zip(case.model.graph.input, case.data_sets[0][0])}
        (found,) = befit.compile(case.model)(**feed).values()
        np.testing.assert_allclose(found.astype(np.float64), judge(case.model, feed), case.rtol, case.atol)
