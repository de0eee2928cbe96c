"""Published ONNX models, straight from their files, beside ONNX Runtime.

    python benchmarks/onnx_models.py [--threads N] [NAME...]

Each is compiled once, and run at several sizes with no further compile. The error is a share of the result's largest
magnitude. Beside it stands how far ONNX Runtime is from itself with its optimiser off, since some models magnify every
rounding. Kokoro takes the phase of a spectrum that is near 0, so a model with an STFT is also compared on each side of
it. The lead is ONNX Runtime's time over befit's. Needs onnx, onnxruntime and huggingface_hub.
"""

import argparse
import functools
import os
import tempfile
import time
import timeit

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import befit

RNG, ROUNDS = np.random.default_rng(0), 5


def sentences(batch, length):
    ids = RNG.integers(1000, 30000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None] % length
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def phonemes(length):
    """The scales switch the noise off."""
    return {
        "input": RNG.integers(3, 60, (1, length)),
        "input_lengths": np.int64([length]),
        "scales": np.float32([0, 1, 0]),
    }


def styled_phonemes(length):
    ids = np.pad(RNG.integers(43, 69, (1, length)), ((0, 0), (1, 1)))
    return {"input_ids": ids, "style": RNG.normal(0, 0.01, (1, 256)).astype(np.float32), "speed": np.float32([1])}


def worst_error(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


TEXTS = [functools.partial(sentences, *shape) for shape in ((1, 9), (1, 128), (8, 40))]
MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TEXTS),
    "minilm_quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", TEXTS),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [functools.partial(phonemes, length) for length in (3, 40, 150)],
    ),
    "kokoro": (
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        [functools.partial(styled_phonemes, length) for length in (5, 12, 30)],
    ),
}


def compare(repository, file, inputs, threads):
    path, options = hf_hub_download(repository, file), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        befit.compile(path).save(saved := f"{folder}/m.bef")
        print(f"  compiles in {time.perf_counter() - start:.1f} s, to {os.path.getsize(saved) / 2**20:.0f} MiB")
        program = befit.load(saved, threads=threads, compile=False)
    for feed in (feeds := [make() for make in inputs]):
        calls = functools.partial(program, **feed), functools.partial(session.run, None, feed)
        ours, theirs = next(iter(calls[0]().values())), calls[1]()[0]
        error, floor = (worst_error(x, theirs) for x in (ours, plain.run(None, feed)[0]))
        times = np.min([[best_of(call) for call in calls] for _ in range(ROUNDS)], axis=0) * 1e3
        print(f"  {next(iter(feed.values())).shape!s:10} error {error:.0e} ({floor:.0e}), ", end="")
        print(f"{times[0]:8.2f} ms against {times[1]:8.2f}: lead {times[1] / times[0]:.2f}")
    compare_around_spectrum(path, feeds)


def compare_around_spectrum(path, feeds):
    """The STFT's result becomes an output, and what follows it gets ONNX Runtime's as an input."""
    model = onnx.load(path)
    for node in [node for node in model.graph.node if node.op_type == "STFT"]:
        model.graph.output.append(onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None))
        whole = onnxruntime.InferenceSession(model.SerializeToString())
        wanted = [whole.run(None, feed) for feed in feeds]
        shape = [1, "frames", *wanted[0][-1].shape[2:]]
        model.graph.input.append(onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, shape))
        for user in model.graph.node:
            user.input[:] = ["given" if name == node.output[0] else name for name in user.input]
        program = befit.compile(model)
        for feed, (sound, *_, spectrum) in zip(feeds, wanted):
            after, *_, before = program(**feed, given=spectrum).values()
            print(
                f"  error up to the spectrum {worst_error(before, spectrum):.0e}, after {worst_error(after, sound):.0e}"
            )


def best_of(call):
    time.sleep(0.1)  # until the other engine's threads have stopped spinning
    first = timeit.timeit(call, number=1)
    return min([first, *timeit.repeat(call, number=1, repeat=min(int(0.2 / first), 20))])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for name in options.names or MODELS:
        print(name, flush=True)
        compare(*MODELS[name], options.threads)


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    main()
