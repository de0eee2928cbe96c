"""Compiles random programs once with open sizes, and compares them with JAX at five sizes each.

    python -m tests.fuzz.open_sizes [--packed | --timing] FIRST_SEED COUNT [CPU]

A page that faults lies behind every argument, result and buffer of the arena, or for odd seeds ahead of it. `--packed`
plans the arena as usual instead. A program that needs a compile at run time counts as a fault.

`--timing` instead reports the programs that take over three times as long as with a build for their one shape.
"""

import argparse
import functools
import math
import os
import random
import signal
import sys
import timeit
from concurrent.futures.process import BrokenProcessPool

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import befit
from tests.fuzz import open_steps
from tests.fuzz.differential import CPU_SECONDS, QUICK_XLA, agree, new_pool
from tests.support.guards import GuardedProgram

NAMES = "b", "m", "n"
DIMS = [*NAMES, *NAMES, *NAMES, "2*n + 1", "3*m", 1, 3, 3, 8, 16, 32, 40]
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 50, 64, 100, 129, 257, 600, 2500, 40000]
MOST_ELEMENTS = 300_000


def control(chance, x):
    body = chance.choice([open_steps.function, open_steps.normalisation, open_steps.with_size])(chance, x)
    w = open_steps.weights(chance, x.shape[-1], x.shape[-1]) if isinstance(x.shape[-1], int) else None

    def step(state, row):
        return jnp.tanh((state if w is None else state @ w) + row) / 2, state

    def members(x, y):
        def settle(row, trips):
            return lax.while_loop(lambda s: s[0] < trips, lambda s: (s[0] + 1, step(s[1], row)[0]), (0, row))[1]

        return jax.vmap(settle)(x, jnp.arange(x.shape[0]) % 4)

    return chance.choice(
        [
            lambda x, y: lax.scan(step, x[0], x)[1],
            lambda x, y: lax.scan(step, x[0], x, reverse=True)[0],
            lambda x, y: lax.fori_loop(0, y.shape[0] % 3, lambda _, x: body(x, y), x),
            lambda x, y: lax.cond(jnp.int32(y.size) % 2 == 0, body, lambda x, y: x / 2, x, y),
            lambda x, y: lax.map(lambda row: step(row, row)[0], x),
            members,
        ]
    )


def derivative(chance, x):
    inner = chance.choice([*open_steps.PLAIN, control])(chance, x)
    return lambda x, y: jnp.tanh(
        jax.grad(lambda x: jnp.sin(inner(x, y)).sum())(x) / (1 + inner(x, y).size // (x.size + 1))
    )


STEPS = [*open_steps.PLAIN, open_steps.ordering, open_steps.library, control, control, derivative]


class Program:
    """Its steps are drawn the first time that it runs, which is with open sizes."""

    def __init__(self, seed):
        self.chance, self.steps, self.shapes = random.Random(seed), None, []
        first = [self.chance.choice(DIMS) for _ in range(self.chance.choice([1, 2, 2, 3, 3, 3, 4, 4]))]
        self.declared = [first, [self.chance.choice([*first, *DIMS]) for _ in range(self.chance.randint(1, 2))]]
        if self.chance.random() < 0.5:
            self.declared[1] = first
        self.declared[0][0] = self.chance.choice(NAMES)

    def __call__(self, *tensors):
        tensors, is_new = list(tensors), self.steps is None
        if is_new:
            self.steps, wanted = [], self.chance.randint(2, 5)
            for _ in range(60):
                if len(self.steps) < wanted:
                    self._try_step(tensors)
            self.shapes = [x.shape for x in tensors]
        for step, first, second in () if is_new else self.steps:
            tensors.append(step(tensors[first], tensors[second]))
        return tensors[-1], tensors[len(tensors) // 2]

    def _try_step(self, tensors):
        chance = self.chance
        first, second = chance.choice([-1, -1, -1, chance.randrange(len(tensors))]), chance.randrange(len(tensors))
        try:
            step = chance.choice(STEPS)(chance, tensors[first])
            result = step(tensors[first], tensors[second])
        except Exception:  # the step does not fit these shapes, or JAX cannot tell that it does
            return
        degree = sum(not isinstance(size, int) for size in result.shape)
        if 0 < result.ndim <= 5 and degree <= 3 and result.dtype == "float32":
            self.steps.append((step, first, second))
            tensors.append(result)

    def sizes(self):
        """All ones, then four draws of rising size."""
        yield dict.fromkeys(NAMES, 1)
        for most in 5, 14, 19, len(SIZES):
            values = {name: self.chance.choice(SIZES[:most]) for name in NAMES}
            while self.elements(values) > MOST_ELEMENTS and max(values.values()) > 1:
                name = self.chance.choice(NAMES)
                values[name] = (values[name] + 1) // 2
            yield values

    def elements(self, values):
        """The squares stand for what an attention holds in between."""
        shapes = [shape_at(shape, values) for shape in self.shapes]
        return max(math.prod(shape) * max([64, *shape[-2:-1]]) // 64 for shape in shapes)


def shape_at(shape, values):
    names = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b, **values}
    return tuple(eval(str(size).replace("^", "**"), names) for size in shape)


def open_export(program):
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope) for shape in program.declared]
    return jax.export.export(jax.jit(program, keep_unused=True))(*(jax.ShapeDtypeStruct(x, "f4") for x in shapes))


def timing(seed):
    program = Program(seed)
    with jax.enable_x64():
        exported = open_export(program)
    values = dict.fromkeys(NAMES, 5)
    while program.elements(values) < MOST_ELEMENTS // 2 and values["b"] < 100_000:
        values = {name: size * 5 // 4 + (name != "b") for name, size in values.items()}
    arguments = [np.random.default_rng(0).standard_normal(shape_at(x, values), np.float32) for x in program.declared]
    builds = (befit.compile(exported, shapes=shapes) for shapes in (None, [[x.shape for x in arguments]]))
    general, special = (min(timeit.repeat(functools.partial(x, *arguments), number=1, repeat=5)) for x in builds)
    return "agree" if general < 3 * special + 2e-5 else f"{general / special:.0f} times {special:.1e} s at {values}"


def verdict(seed, cpu=None, is_packed=False):
    program = Program(seed)
    with jax.enable_x64():
        try:
            exported = open_export(program)
        except Exception as error:
            if type(error).__module__.startswith("befit"):
                raise
            return "JAX cannot export it"
        options = {"cpu": cpu, "exact": seed % 7 == 0}
        compiled = (
            befit.compile(exported, **options) if is_packed else GuardedProgram(exported, seed % 2 == 0, **options)
        )
        model = compiled.default._model if is_packed else compiled.model
        if reasons := model.file.description.specialised["main"]:
            return f"specialised: {reasons}"
        model._rebuild, rng = None, np.random.default_rng(seed)
        for values in program.sizes():
            arguments = [rng.standard_normal(shape_at(shape, values), np.float32) for shape in program.declared]
            try:
                expected = jax.jit(program).lower(*arguments).compile(QUICK_XLA)(*arguments)
            except (ValueError, TypeError, IndexError, ZeroDivisionError):
                continue  # JAX takes the program with open sizes, but not with these
            results = compiled(*arguments)
            if not all(agree(got, np.asarray(want)) for got, want in zip(results, expected, strict=True)):
                if not all(
                    agree(got, np.asarray(want)) for got, want in zip(results, program(*map(jnp.asarray, arguments)))
                ):
                    return f"befit is wrong at {values}"
                return "XLA is wrong"
    return "agree"


def limited(function, *arguments):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    return function(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("cpu", nargs="?")
    parser.add_argument("--packed", action="store_true")
    parser.add_argument("--timing", action="store_true")
    options, faults, agreed, pool = parser.parse_args(), 0, 0, new_pool()
    os.environ["BEFIT_NO_CACHE"] = "1"
    for seed in range(options.first_seed, options.first_seed + options.count):
        job = (timing, seed) if options.timing else (verdict, seed, options.cpu, options.packed)
        try:
            outcome = pool.submit(limited, *job).result()
        except BrokenProcessPool:
            outcome, pool = "a crash", new_pool()
        except Exception as error:
            outcome = "\n".join(str(error.__cause__).splitlines()[-5:])  # the end of the other process's traceback
        if outcome != "agree":
            print(f"seed {seed}: {outcome}", flush=True)
        agreed += outcome == "agree"
        faults += outcome not in ("agree", "XLA is wrong", "JAX cannot export it")
    print(f"{options.count} programs, {agreed} agree, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
