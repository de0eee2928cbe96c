"""The ways in which a case is run."""

import os
from unittest import mock

import numpy as np

import befit
from befit import reference
from befit.dialects import func, registry
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify
from befit.passes.expand import expand
from befit.passes.shapes import specialize


def interpreted(module, arguments):
    return reference.run(module, "main", arguments)


def expanded(module, arguments):
    module = module.clone()
    main = symbols_of(module)["main"]
    specialize(module, main, func.type_of(main).inputs)
    expand(module)
    verify(module, registry())
    return reference.run(module, "main", arguments)


def native(module, arguments, **options):
    results = befit.compile(module.clone(), **options)["main"](*arguments)
    return [np.asarray(x) for x in (() if results is None else results if isinstance(results, tuple) else [results])]


def in_memory(module, arguments, **options):
    """Most cases are so small that they would stay in registers. This way they reach the kernels and the products."""
    with (
        mock.patch("befit.dialects.flow.REGISTER_ELEMENTS", 1),
        mock.patch("befit.compiler.tensor.products.FEWEST_COLUMNS", 1),
        mock.patch("befit.compiler.tensor.convolutions.FEWEST_COLUMNS", 1),
        mock.patch.dict(os.environ, BEFIT_NO_CACHE="1"),
    ):
        return native(module, arguments, **options)


def cuda(module, arguments):
    """Needs a GPU, so it is not among the `ENGINES` that every test uses."""
    return in_memory(module, arguments, device="cuda")


ENGINES = {engine.__name__: engine for engine in (interpreted, expanded, native, in_memory)}
