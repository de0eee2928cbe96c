"""Keras, tf-keras and jax2tf models with random weights: does befit agree with TensorFlow, and which is faster?

    pip install tensorflow tf-keras jax
    python benchmarks/tensorflow_models.py CACHE_FOLDER [MODEL ...] [--no-timing]

Each model is exported once into CACHE_FOLDER. It must agree with the restored TensorFlow object at batch 1 and batch 3,
to 1e-4 of the output's largest magnitude. Then both are timed at batch 1, in alternating rounds, from NumPy to NumPy.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import jax
import keras
import numpy as np
import tensorflow as tf
import tf_keras
from jax.experimental import jax2tf

import befit

TOLERANCE = 1e-4
VOCABULARY = 1000


def application(name, library=keras):
    build = getattr(library.applications, name)
    return lambda: build(input_shape=(224, 224, 3), weights=None, classifier_activation=None)


def recurrent(library=keras):
    layers = library.layers
    stack = [
        layers.Embedding(VOCABULARY, 64, mask_zero=True),
        layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
        layers.Bidirectional(layers.GRU(64)),
        layers.Dense(10),
    ]
    return library.Sequential([library.Input((100,), dtype="int32"), *stack])


def segmentation(library=keras):
    layers = library.layers

    def block(x, channels, convolution=layers.Conv2D):
        return layers.ReLU()(layers.BatchNormalization()(convolution(channels, 3, padding="same")(x)))

    x = image = library.Input((128, 128, 3))
    skips = []
    for channels in 16, 32, 64:
        skips.append(x := block(block(x, channels), channels))
        x = layers.MaxPooling2D()(x)
    x = block(x, 128, layers.SeparableConv2D)
    enlargers = [
        layers.Conv2DTranspose(64, 3, 2, "same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(),
    ]
    for enlarge, skip in zip(enlargers, reversed(skips)):
        x = block(layers.Concatenate()([enlarge(x), skip]), skip.shape[-1])
    return library.Model(image, layers.Conv2D(5, 1, activation="softmax")(x))


def transformer(library=keras):
    layers = library.layers
    tokens = library.Input((128,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 256)(tokens)
    for _ in range(4):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 64)(normal, normal, use_causal_mask=True)
        x = x + layers.Dense(256)(layers.Dense(1024, "gelu")(layers.LayerNormalization()(x)))
    return library.Model(tokens, layers.Dense(VOCABULARY)(layers.LayerNormalization()(x)))


def from_jax():
    def predict(weights, x):
        for kernel in weights[:-1]:
            x = jax.nn.gelu(
                jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            )
        return jax.nn.log_softmax(x.reshape(x.shape[0], -1) @ weights[-1])

    rng, module = np.random.default_rng(0), tf.Module()
    shapes = (3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 128), (8 * 8 * 128, 10)
    module.weights = [
        tf.Variable(rng.standard_normal(s, np.float32) / np.float32(np.prod(s[:-1])) ** 0.5) for s in shapes
    ]
    converted = jax2tf.convert(predict, polymorphic_shapes=[None, "b, ..."], with_gradient=False)
    signature = [tf.TensorSpec([None, 64, 64, 3])]
    module.serve = tf.function(lambda x: converted(list(module.weights), x), signature, autograph=False)
    return module


MODELS = {
    "mobilenet_v2": application("MobileNetV2"),
    "resnet50": application("ResNet50"),
    "efficientnet_b0": application("EfficientNetB0"),
    "recurrent": recurrent,
    "segmentation": segmentation,
    "transformer": transformer,
    "jax2tf": from_jax,
    "tf_keras_mobilenet_v3": application("MobileNetV3Small", tf_keras),
    "tf_keras_recurrent": lambda: recurrent(tf_keras),
    "tf_keras_segmentation": lambda: segmentation(tf_keras),
    "tf_keras_transformer": lambda: transformer(tf_keras),
}


def sample(shape, dtype, batch):
    rng, shape = np.random.default_rng(batch), (batch, *shape[1:])
    if dtype == "int32":  # token 0 is padding, which a mask hides
        return np.where(rng.random(shape) < 0.1, 0, rng.integers(1, VOCABULARY, shape)).astype(np.int32)
    return rng.standard_normal(shape, np.float32)


def calibrate(model):
    """With the initial statistics of batch normalisation, a deep network's output hardly depends on its input."""
    norms = [layer for layer in model.layers if type(layer).__name__ == "BatchNormalization"]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(sample(model.inputs[0].shape, model.inputs[0].dtype, 2), training=True)


def export(build, folder):
    keras.utils.set_random_seed(0)
    model = build()
    if isinstance(model, keras.Model | tf_keras.Model):
        calibrate(model)
        model.export(str(folder))
    else:
        tf.saved_model.save(model, folder)


def seconds_per_call(functions, rounds=7):
    """The median round of each function."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, found in zip(functions, times):
            function()
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < 0.3:
                function()
                calls += 1
            found.append(elapsed / calls)
    return map(statistics.median, times)


def compare(name, folder, timed):
    restored = tf.saved_model.load(folder)
    (spec,) = tf.nest.flatten(restored.serve.concrete_functions[0].structured_input_signature)
    ours, worst = befit.compile(folder)["serve"], 0.0
    for batch in 3, 1:
        x = sample(spec.shape, spec.dtype.name, batch)
        expected, actual = restored.serve(x).numpy(), ours(x)
        error = np.abs(actual - expected).max() / np.abs(expected).max() if actual.shape == expected.shape else np.inf
        worst = np.maximum(worst, error)
    line = f"{name:24}{worst:10.1e}"
    if timed:
        tensorflow_time, befit_time = seconds_per_call([lambda: restored.serve(x).numpy(), lambda: ours(x)])
        line += f"{tensorflow_time * 1e3:15.2f}{befit_time * 1e3:11.2f}{tensorflow_time / befit_time:9.2f}x"
    print(line if worst <= TOLERANCE else f"{line}  WRONG", flush=True)
    return worst <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.models:
        if not (arguments.cache / name / "saved_model.pb").exists():
            export(MODELS[name], arguments.cache / name)
    print(f"{'model':24}{'error':>10}" + ("" if arguments.no_timing else "  TensorFlow ms   befit ms  speed-up"))
    agreed = [compare(name, arguments.cache / name, not arguments.no_timing) for name in arguments.models]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    os.environ["BEFIT_NO_CACHE"] = "1"  # every compile here is meant
    main()
