"""Small models in ONNX's text form, and ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnxruntime

import befit
from tests.models import floats


def model_of(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def assert_agrees(model, feeds, tmp_path, tolerance=1e-5, compile=False):
    """By default one build must serve all the feeds."""
    befit.compile(model).save(tmp_path / "model.bef")
    program = befit.load(tmp_path / "model.bef", compile=compile)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each thread of a quantised LSTM finds a range for its own rows of the state
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for feed in feeds:
        results = program(**feed)
        assert list(results) == [each.name for each in model.graph.output]
        for (name, got), wanted in zip(results.items(), session.run(None, feed)):
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)


def drawn(**shapes):
    return {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
