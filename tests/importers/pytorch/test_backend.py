"""`torch.compile(model, backend="befit")`."""

import copy

import pytest

import befit
from befit.api import programs
from tests.importers.pytorch.exporting import torch

nn = torch.nn


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The modules that befit was asked to compile."""
    torch.compiler.reset()
    torch.manual_seed(0)
    modules, original = [], programs.compile
    monkeypatch.setattr(programs, "compile", lambda module: modules.append(module) or original(module))
    return modules


@torch.no_grad()
def test_inference_follows_sizes_and_weights(compiled):
    model = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.TransformerEncoderLayer(8, 2, 16)).eval()
    fast = torch.compile(model, backend="befit")
    for batch in 2, 3, 5, 7:
        x = torch.randn(batch, 3, 9)
        torch.testing.assert_close(fast(x), model(x))
        model[0].weight.data.normal_()
    assert len(compiled) == 2  # the first size, and then any


def test_what_needs_gradients_is_left_to_pytorch(compiled):
    model, x = nn.Linear(3, 1), torch.ones(2, 3)
    fast = torch.compile(model, backend="befit")
    fast(x).sum().backward()
    assert model.weight.grad.tolist() == [[2, 2, 2]] and not compiled
    with torch.inference_mode():
        torch.testing.assert_close(fast(x), model(x))
    assert len(compiled) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_graph_breaks_changed_arguments_and_numbers(compiled, dtype):
    def function(x, count, scale):
        x[0] += count
        y = x.t() * scale + x.t() / scale
        return (y if y.sum() > 0 else -y), x.shape[0] * count, x[:0], x.sum()

    fast = torch.compile(function, backend="befit")
    for count in 2, 3, -40:
        x = torch.ones(abs(count), 2, dtype=dtype)
        twin = copy.deepcopy(x)
        torch.testing.assert_close(fast(x, count, count / 4), function(twin, count, count / 4))
        torch.testing.assert_close(x, twin)
    assert compiled


@torch.no_grad()
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_layers_that_call_fused_ops(compiled, options):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval(), torch.randn(2, 3, 8)
    padding, causal = torch.tensor([[0, 0, 0], [0, 0, 1]]).bool(), torch.ones(3, 3).triu(1).bool()

    def function(x):
        layers = [layer(x, *masks) for masks in ((), (causal,), (None, padding), (causal, padding))]
        return layers, layer.self_attn(x, x, x, padding), layer.self_attn(x, x, x, need_weights=False)[0]

    torch.testing.assert_close(torch.compile(function, backend="befit", fullgraph=True)(x), function(x))
    assert len(compiled) == 1


@torch.no_grad()
def test_checks_of_factorisations_and_tables(compiled):
    def function(a):
        return torch.linalg.cholesky(a).inverse() * torch.hamming_window(3)

    fast, a = torch.compile(function, backend="befit"), torch.eye(3) + 1
    torch.testing.assert_close(fast(a), function(a))
    assert len(compiled) == 1
    with pytest.raises(befit.Error, match="not positive definite"):
        fast(-a)
