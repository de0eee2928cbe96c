"""The backend that `torch.compile(model, backend="befit")` finds through an entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from befit.api import programs


def backend(graph: Any, examples: Sequence[Any]) -> Callable[..., Any]:
    """A graph that needs gradients, or that is not on the CPU, is left to PyTorch."""
    import torch
    from torch._dynamo.backends.common import aot_autograd

    from befit.importers.pytorch.traced import decompositions

    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    run: Callable[..., Any] = graph.forward
    if all(x.is_cpu and not (x.requires_grad and torch.is_grad_enabled()) for x in tensors):
        lower = aot_autograd(fw_compiler=_left_alone, inference_compiler=_compiled, decompositions=decompositions())
        run = lower(graph, examples)
    return run


def _left_alone(graph: Any, examples: Sequence[Any]) -> Any:
    """For a graph that turns gradients on by itself."""
    from torch._functorch.aot_autograd import make_boxed_func

    return make_boxed_func(graph.forward)


def _compiled(graph: Any, examples: Sequence[Any]) -> Any:
    import torch
    from torch._functorch.aot_autograd import make_boxed_func

    from befit.importers.pytorch.tensors import tensor_of
    from befit.importers.pytorch.traced import read_traced

    module, taken = read_traced(graph)
    program = programs.compile(module)
    (outputs,) = graph.graph.output_node().args
    are_tensors = [isinstance(getattr(output, "meta", {}).get("val"), torch.Tensor) for output in outputs]

    def run(*arguments: Any) -> list[Any]:
        chosen = (arguments[at] for at in taken)
        results = program["main"](*(x.detach() if isinstance(x, torch.Tensor) else x for x in chosen))
        return [
            tensor_of(result) if is_tensor and result is not None else np.asarray(result).item()
            for result, is_tensor in zip(results, are_tensors, strict=True)
        ]

    return make_boxed_func(run)
