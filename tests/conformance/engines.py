"""The three ways in which a case is run."""

import numpy as np

import befit
from befit import reference
from befit.compiler.tensor.expand import expand
from befit.compiler.tensor.shapes import specialize
from befit.dialects import func, registry
from befit.ir.symbols import symbols_of
from befit.ir.verifier import verify


def interpreted(module, arguments):
    return reference.run(module, "main", arguments)


def expanded(module, arguments):
    module = module.clone()
    main = symbols_of(module)["main"]
    specialize(module, main, func.type_of(main).inputs)
    expand(module)
    verify(module, registry())
    return reference.run(module, "main", arguments)


def native(module, arguments):
    results = befit.compile(module.clone())["main"](*arguments)
    return [np.asarray(x) for x in (() if results is None else results if isinstance(results, tuple) else [results])]


ENGINES = {engine.__name__: engine for engine in (interpreted, expanded, native)}
