"""Buffers that a module changes, and random numbers."""

import numpy as np
import pytest

import befit
from tests.importers.pytorch.exporting import assert_agrees, exported, torch, without_compiler

nn = torch.nn


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 2), persistent=False)
        self.register_buffer("count", torch.tensor([0]))

    def forward(self, row):
        self.rows.index_copy_(0, self.count, row)
        self.count += 1
        return self.rows.sum(0)


def test_a_buffer_keeps_its_value_between_calls(tmp_path):
    program, model = without_compiler(torch.export.export(Cache(), (torch.ones(1, 2),)), tmp_path), Cache()
    for row in torch.randn(4, 1, 2):
        assert_agrees(program(row), model(row))
    with pytest.raises(befit.Error, match="out of range"):
        program(row)


class Normalising(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x), self.running_mean * 1, self.running_var * 1, self.num_batches_tracked * 1


def test_batch_norm_in_training_moves_its_statistics(tmp_path):
    model = Normalising(3)
    program = torch.export.export(model, (torch.ones(4, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    program = without_compiler(program, tmp_path)
    for x in torch.randn(5, 3), torch.randn(9, 3):
        assert_agrees(program(x), model(x))


DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "randn": lambda x: torch.randn(x.shape, dtype=torch.float64),
    "like": lambda x: torch.rand_like(x) + torch.randn_like(x),
    "in place": lambda x: x.clone().uniform_(2, 5) + x.clone().normal_(1, 2),
    "normal": lambda x: torch.normal(x, 2 * x),
    "randint": lambda x: torch.randint(-3, 4, x.shape) + torch.randint(3, x.shape) + torch.randint_like(x, 2),
    "randperm": lambda x: torch.randperm(x.shape[0]),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3) + x.clone().bernoulli_(0.8),
    "exponential": lambda x: x.clone().exponential_(2),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "log normal": lambda x: x.clone().log_normal_(1, 0.5),
    "geometric": lambda x: x.clone().geometric_(0.2),
    "gamma": lambda x: torch._standard_gamma(x * 7.5),
    "gamma below 1": lambda x: torch._standard_gamma(x * 0.2).log(),
    "dirichlet": lambda x: torch._sample_dirichlet(x[:, None] * torch.tensor([0.5, 2, 1]))[:, 0],
    "poisson": lambda x: torch.poisson(x * 1.5),
    "poisson at a high rate": lambda x: torch.poisson(x * 900),
    "binomial": lambda x: torch.binomial(x * 37, x * 0.3),
    "rrelu": lambda x: nn.functional.rrelu(-x, training=True),
    "dropout": lambda x: torch.native_dropout(x, 0.25, True)[0] + nn.functional.dropout(x, 0.5),
    "multinomial": lambda x: torch.multinomial(x[:, None] * torch.tensor([1, 0, 3]), 2)[:, 0],
    "attention": lambda x: nn.functional.scaled_dot_product_attention(x[:, None], x[:3, None], x[:3, None], None, 0.5),
    "in a branch": lambda x: torch.cond(x[0] > 0, torch.rand_like, torch.zeros_like, (x,)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_have_the_distribution_of_pytorch(name):
    torch.manual_seed(0)
    x = torch.ones(20_000)
    is_open = name not in ("dirichlet", "binomial")  # PyTorch exports these only at fixed sizes
    program = befit.compile(exported(DRAWS[name], x, sizes=[{0: torch.export.Dim.DYNAMIC}] if is_open else None))
    first, second, theirs = program(x), program(x), DRAWS[name](x).numpy()
    assert first.dtype == theirs.dtype and first.shape == theirs.shape
    levels = np.quantile(theirs, np.linspace(0, 1, 21)) + 1e-4
    # Two samples of this size from one distribution differ by more than this once in 1,000 times.
    assert max(abs(np.mean(first <= level) - np.mean(theirs <= level)) for level in levels) < 0.02
    assert not np.array_equal(first, second)
    program["seed"](0)
    np.testing.assert_array_equal(program(x), first)


def test_a_module_that_draws_nothing_has_no_random_state():
    program = befit.compile(exported(lambda x: torch.native_dropout(x, 0.5, False)[0], torch.ones(2)))
    assert list(program) == ["main"] and program(torch.ones(2)).tolist() == [1, 1]
