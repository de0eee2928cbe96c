"""Products and models in integers: beside befit's own float32, and beside ONNX Runtime.

    python benchmarks/quantised.py [product] [minilm] [four_bits] [resnet] [--threads N]

`minilm` serves 200 requests of mixed sizes, made of the sentences of befit's manual. `four_bits` serves them from
the file that ONNX Runtime's tool writes with `MatMulNBits`, and needs onnx-ir. `resnet` quantises a pretrained
ResNet-50 with that tool too, and needs torch and transformers.
"""

import argparse
import json
import re
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import befit

RNG, SIDE, MINILM = np.random.default_rng(0), 512, "Xenova/all-MiniLM-L6-v2"


def loaded(source, threads, **options):
    with tempfile.TemporaryDirectory() as folder:
        befit.compile(source, **options).save(path := Path(folder, "model.bef"))
        return befit.load(path.read_bytes(), threads=threads, compile=False)


def session_of(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda **feed: dict(zip((each.name for each in session.get_outputs()), session.run(None, feed)))


def best_times(calls, rounds, repeats):
    def best(call):
        time.sleep(0.1)  # until the other engine's threads have stopped spinning
        return min(timeit.repeat(call, number=1, repeat=repeats))

    return np.min([[best(call) for call in calls] for _ in range(rounds)], axis=0)


def product(threads):
    def dot(element, sums, weights=None):
        matrix = f"tensor<{SIDE}x{SIDE}x{element}>"
        right = "" if weights is None else f'%b = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : {matrix}'
        result = f"tensor<{SIDE}x{SIDE}x{sums}>"
        return f"""func.func @main(%a: {matrix}{"" if right else f", %b: {matrix}"}) -> {result} {{ {right}
            %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ({matrix}, {matrix}) -> {result}
            return %0 : {result} }}""".encode()

    x, w = RNG.standard_normal((2, SIDE, SIDE), np.float32)
    a, b = RNG.integers(-128, 128, (2, SIDE, SIDE), np.int8)
    cases = {
        "float32": (dot("f32", "f32", w), None, x),
        "int8 by constant int8": (dot("i8", "i32", b), None, a),
        "int8 by constants of 7 bits": (dot("i8", "i32", b // 2), None, a),
        "int8 by int8, both arguments": (dot("i8", "i32"), None, a, b),
        **{f"float32, weights={width}": (dot("f32", "f32", w), width, x) for width in ("bfloat16", "int8", "int4")},
    }
    programs = [(loaded(text, threads, weights=width), given) for text, width, *given in cases.values()]
    times = best_times([lambda each=each, given=given: each(*given) for each, given in programs], 3, 50)
    for name, seconds in zip(cases, times):
        print(f"  {name:32} {seconds * 1e3:5.2f} ms: {times[0] / seconds:.2f} times as fast")


def requests():
    """Of words that the vocabulary has whole."""
    vocabulary = json.loads(Path(hf_hub_download(MINILM, "tokenizer.json")).read_bytes())["model"]["vocab"]
    manual = " ".join(path.read_text("utf-8") for path in sorted((Path(__file__).parent.parent / "docs").glob("*.md")))
    sentences = re.findall(r"[A-Z][a-z ,']{20,}\.", " ".join(manual.split()))
    for _ in range(200):
        texts = [" ".join(RNG.choice(sentences, RNG.integers(1, 8))) for _ in range(RNG.integers(1, 9))]
        words = (["[CLS]", *re.findall(r"\w+|\S", text.lower()), "[SEP]"] for text in texts)
        rows = [[vocabulary[word] for word in each if word in vocabulary] for each in words]
        ids = np.int64([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
        yield {"input_ids": ids, "attention_mask": np.int64(ids != 0), "token_type_ids": 0 * ids}


def minilm(threads):
    wide, narrow = (hf_hub_download(MINILM, f"onnx/{name}.onnx") for name in ("model", "model_quantized"))
    feeds = list(requests())
    engines = {
        "ONNX Runtime, quantised file": session_of(narrow, threads),
        "befit, quantised file": loaded(narrow, threads),
        "befit, float file": loaded(wide, threads),
        **{f"befit, weights={width}": loaded(wide, threads, weights=width) for width in ("bfloat16", "int8", "int4")},
    }

    def embeddings(engine):
        sums = np.concatenate([np.einsum("bt,btc->bc", x["attention_mask"], *engine(**x).values()) for x in feeds[:40]])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    wanted = embeddings(engines["befit, float file"])
    times = best_times([lambda engine=engine: [engine(**x) for x in feeds] for engine in engines.values()], 2, 1)
    for (name, engine), seconds in zip(engines.items(), times):
        distance = np.linalg.norm(embeddings(engine) - wanted, axis=1).mean()
        print(f"  {name:32} {seconds:5.2f} s: lead {times[0] / seconds:.2f}; mean distance from float {distance:.4f}")


def four_bits(threads):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    feeds = list(requests())
    for level in 0, 4:
        model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
        quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=level)
        quantiser.process()
        data = quantiser.model.model.SerializeToString()
        engines = loaded(data, threads), session_of(data, threads)
        ours, theirs = best_times([lambda engine=engine: [engine(**x) for x in feeds] for engine in engines], 2, 1)
        print(f"  accuracy_level {level}: {ours:.2f} s against {theirs:.2f}: lead {theirs / ours:.2f}")


def quantised_resnet(folder, images):
    import torch
    import transformers

    class Calibration(quantization.CalibrationDataReader):
        def __init__(self):
            self.feeds = ({"pixel_values": image} for image in images)

        def get_next(self):
            return next(self.feeds, None)

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    torch.onnx.export(model, (torch.from_numpy(images[0]),), wide := folder / "float.onnx", verbose=False)
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    for name, reduced in ("8 bits", False), ("7 bits", True):
        narrow = folder / f"{name}.onnx"
        quantization.quantize_static(wide, narrow, Calibration(), per_channel=True, reduce_range=reduced, **types)
        yield name, wide, narrow


def resnet(threads):
    images = RNG.standard_normal((4, 1, 3, 28, 28), np.float32).repeat(8, -1).repeat(8, -2)
    with tempfile.TemporaryDirectory() as folder:
        for name, wide, narrow in quantised_resnet(Path(folder), images):
            engines = loaded(narrow, threads), session_of(narrow, threads), session_of(wide, threads)
            *found, wanted = (next(iter(engine(pixel_values=images[0]).values())) for engine in engines)
            errors = " against ".join(f"{np.linalg.norm(x - wanted) / np.linalg.norm(wanted):.3f}" for x in found)
            ours, theirs = best_times([lambda x=x: x(pixel_values=images[0]) for x in engines[:2]], 3, 10) * 1e3
            print(f"  weights of {name}: {ours:.1f} ms against {theirs:.1f}: lead {theirs / ours:.2f}; error {errors}")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (product, minilm, four_bits, resnet)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for name in options.names or parts:
        print(name, flush=True)
        parts[name](options.threads)
