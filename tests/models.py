"""Small models, and ways to run befit as a user does."""

import contextlib
import functools
import io
import subprocess
import sys
import textwrap

import numpy as np

import befit
from befit.cli import main

ENDLESS = b"""
func.func @main(%n: tensor<i64>) -> tensor<i64> {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %five = stablehlo.constant dense<5> : tensor<i64>
  %end:2 = stablehlo.while(%i = %zero, %x = %one) : tensor<i64>, tensor<i64>
  cond {
    %go = stablehlo.compare NE, %i, %n : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i64>
    %product = stablehlo.multiply %x, %five : tensor<i64>
    stablehlo.return %next, %product : tensor<i64>, tensor<i64>
  }
  return %end#1 : tensor<i64>
}
"""
"""5 ** n in 64 bits. For a negative n it never ends."""

COUNTER = b"""
util.global private mutable @total = dense<[10, 20]> : tensor<2xi32>
func.func @add_(%x: tensor<2xi32> {tf_saved_model.index_path = [0]}, %old: tensor<2xi32> {befit.variable = @total})
    -> (tensor<2xi32> {tf_saved_model.index_path = []}, tensor<2xi32> {befit.variable = @total})
    attributes {tf_saved_model.exported_names = ["add"]} {
  %new = stablehlo.add %old, %x : tensor<2xi32>
  return %new, %new : tensor<2xi32>, tensor<2xi32>
}
func.func @read_(%now: tensor<2xi32> {befit.variable = @total}) -> (tensor<2xi32> {tf_saved_model.index_path = []})
    attributes {tf_saved_model.exported_names = ["read"]} {
  return %now : tensor<2xi32>
}
"""

ANY_RANK = b"""func.func @main(%x: tensor<*xf32>) -> tensor<*xf32> {
  %y = stablehlo.negate %x : tensor<*xf32>
  return %y : tensor<*xf32>
}"""
"""No general build is possible, so a call with new shapes compiles."""


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def exported(function, *args, **kwargs):
    import jax

    return jax.export.export(jax.jit(function))(*args, **kwargs)


def symbolic(shape, dtype=np.float32, **options):
    import jax

    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, **options), dtype)


def layer_weights(inputs=48, outputs=40):
    return floats(inputs, outputs, seed=1) / inputs


@functools.cache
def layer(rows="4", inputs=48, outputs=40):
    """The serialised export of `tanh(x @ layer_weights(inputs, outputs))`. `rows` may be a name."""
    import jax.numpy as jnp

    weights = layer_weights(inputs, outputs)
    return bytes(exported(lambda x: jnp.tanh(x @ weights), symbolic(f"{rows}, {inputs}")).serialize())


def assert_layer(result, x, outputs=40):
    np.testing.assert_allclose(result, np.tanh(x @ layer_weights(x.shape[1], outputs)), atol=1e-5)


def saved(source, path, **options):
    befit.compile(source, **options).save(path)
    return path


def bytes_beside_code(path):
    """A file's size without its machine code, which is up to twice as large with AVX-512."""
    builds = befit.load(path).default._model.file.builds
    return path.stat().st_size - sum(len(chunk) for build in builds for chunk in (*build.support, *build.objects))


def run_python(script, *arguments):
    """What a script prints in a new process, which must succeed in silence."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def befit_command(*arguments):
    """The exit status, standard output and standard error of the command line, run in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
    if isinstance(status, str):
        status, _ = 1, err.write(status)
    return status or 0, out.buffer.getvalue().decode(errors="surrogateescape"), err.buffer.getvalue().decode()
