"""Pretrained models from `transformers`, exported as they come: does befit agree with PyTorch, and how fast is it?

python benchmarks/pytorch_models.py [NAME ...] [--repeats 10]

Each model is compiled once, saved, and loaded without the compiler. So one build serves every size that it is run at.
The weights come from Hugging Face. The lead is over the faster of eager PyTorch and ONNX Runtime, which gets the same
exported program through `torch.onnx.export`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from torch.utils import _pytree as pytree
from transformers.integrations.executorch import register_dynamic_cache_export_support

import befit

OPEN = torch.export.Dim.DYNAMIC
TOLERANCE = 1e-4
"""For the greatest difference in a result, as a share of its greatest element."""


def load(kind, name, **options):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **options).eval()


def ids(batch, length):
    return torch.randint(1000, 20000, (batch, length))


def text(batch, length):
    """The last row is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": ids(batch, length), "attention_mask": mask}


def open_in(arguments, *axes):
    return {name: dict.fromkeys(axes, OPEN) if torch.is_tensor(x) else None for name, x in arguments.items()}


# Each gives a model, the arguments of several calls, and the open sizes. The first call is the example for export.


def encoder(kind, name):
    calls = [text(*sizes) for sizes in ((2, 16), (1, 7), (8, 128))]
    return load(kind, name), calls, open_in(calls[0], 0, 1)


def minilm():
    return encoder("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")


def reranker():
    return encoder("AutoModelForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2")


def gpt2():
    calls = [text(*sizes) | {"use_cache": False} for sizes in ((2, 16), (1, 1), (1, 128))]
    return load("AutoModelForCausalLM", "openai-community/gpt2"), calls, open_in(calls[0], 0, 1)


def t5():
    calls = [
        text(batch, length) | {"decoder_input_ids": ids(batch, written), "use_cache": False}
        for batch, length, written in ((2, 16, 5), (1, 9, 1), (4, 64, 32))
    ]
    return load("AutoModelForSeq2SeqLM", "google-t5/t5-small"), calls, open_in(calls[0], 0, 1)


def smollm2():
    register_dynamic_cache_export_support()
    model = load("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct")

    def step(batch, past, length):
        cache = model(ids(batch, max(past, 1))).past_key_values
        for layer in cache.layers:
            layer.keys, layer.values = (x[:, :, :past].contiguous() for x in (layer.keys, layer.values))
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        return {"input_ids": ids(batch, length), "attention_mask": mask, "past_key_values": cache}

    calls = [step(*sizes) for sizes in ((2, 5, 3), (1, 0, 32), (1, 64, 1))]
    layers = [{0: OPEN, 2: OPEN}] * model.config.num_hidden_layers
    return model, calls, open_in(calls[0], 0, 1) | {"past_key_values": [layers, layers]}


def images(model, shapes, *axes):
    calls = [{"pixel_values": torch.randn(batch, 3, height, width)} for batch, height, width in shapes]
    return model, calls, open_in(calls[0], *axes)


def vit():
    model = load("AutoModelForImageClassification", "google/vit-base-patch16-224")
    return images(model, [(2, 224, 224), (1, 224, 224)], 0)


def resnet50():
    model = load("AutoModelForImageClassification", "microsoft/resnet-50")
    return images(model, [(2, 224, 224), (1, 224, 224), (1, 161, 250)], 0, 2, 3)


def detr():
    model = load("AutoModelForObjectDetection", "facebook/detr-resnet-50")
    return images(model, [(2, 256, 320), (1, 301, 400)], 0, 2, 3)


def wav2vec2():
    calls = [{"input_values": torch.randn(shape)} for shape in ((2, 16000), (1, 40123))]
    return load("AutoModelForCTC", "facebook/wav2vec2-base-960h"), calls, open_in(calls[0], 0, 1)


def whisper():
    calls = [
        {"input_features": torch.randn(batch, 80, 3000), "decoder_input_ids": ids(batch, length), "use_cache": False}
        for batch, length in ((2, 4), (1, 1), (1, 24))
    ]
    sizes = open_in(calls[0], 0, 1) | {"input_features": {0: OPEN}}
    return load("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"), calls, sizes


MODELS = {each.__name__: each for each in (minilm, reranker, gpt2, t5, smollm2, vit, resnet50, detr, wav2vec2, whisper)}


def fresh(arguments):
    """A model appends to the cache that it is given."""
    return pytree.tree_map(lambda x: x, arguments)


def plain(argument):
    if not isinstance(argument, transformers.Cache):
        return argument
    return {"key_cache": [x.keys for x in argument.layers], "value_cache": [x.values for x in argument.layers]}


def in_onnx_runtime(exported, path):
    exported.example_inputs = None  # with them, PyTorch writes guards that fail on a cache
    torch.onnx.export(exported, (), path, external_data=True, verbose=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]

    def run(arguments):
        arrays = [x.numpy() for x in pytree.tree_leaves(arguments) if torch.is_tensor(x)]
        return session.run(None, dict(zip(names, arrays, strict=True)))

    return run


def seconds(call, repeats):
    time.sleep(0.1)  # until the other engine's threads have stopped spinning

    def once():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def compare(name, repeats):
    torch.manual_seed(0)
    model, calls, sizes = MODELS[name]()
    exported = torch.export.export(model, (), fresh(calls[0]), dynamic_shapes=sizes)
    agrees = True
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        befit.compile(exported).save(Path(folder, "model.bef"))
        print(f"{name}: compiled in {time.perf_counter() - start:.0f} s", flush=True)
        program = befit.load(Path(folder, "model.bef"), compile=False)
        peer = in_onnx_runtime(exported, Path(folder, "model.onnx")) if repeats else None
        for call in calls:
            given = {key: plain(x) for key, x in call.items()}
            pairs = zip(pytree.tree_leaves(program(**given)), pytree.tree_leaves(model(**fresh(call))), strict=True)
            error = np.max([np.abs(ours - x.numpy()).max() / np.abs(x.numpy()).max() for ours, x in pairs])
            agrees &= bool(error <= TOLERANCE)
            shapes = " ".join(str(list(x.shape)) for x in call.values() if torch.is_tensor(x))
            line = f"  {shapes:32} error {error:.1e}{'' if error <= TOLERANCE else ' DIFFERS'}"
            if repeats:
                runs = partial(program, **given), lambda call=call: model(**fresh(call)), partial(peer, given)
                ours, *theirs = np.min([[seconds(run, repeats) for run in runs] for _ in range(2)], axis=0) * 1e3
                line += f"  befit {ours:.1f} ms, PyTorch {theirs[0]:.1f}, ONNX Runtime {theirs[1]:.1f}"
                line += f": lead {min(theirs) / ours:.2f}"
            print(line, flush=True)
    return agrees


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--repeats", type=int, default=10, help="0 only checks the results")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        verdicts = [compare(name, options.repeats) for name in options.names or MODELS]
    sys.exit(not all(verdicts))
