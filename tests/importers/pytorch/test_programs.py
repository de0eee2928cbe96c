"""What a compiled program takes and gives, and what it refuses."""

import collections
import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest

import befit
from befit.importers.pytorch import import_program
from tests.importers.pytorch.exporting import assert_agrees, exported, torch, without_compiler

nn, Dim = torch.nn, torch.export.Dim
Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Output:
    total: torch.Tensor
    unused: torch.Tensor | None = None
    parts: tuple = ()


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")


@pytest.fixture(params=["live", "from a file"])
def source(request, tmp_path):
    def saved(program):
        torch.export.save(program, tmp_path / "model.PT2")
        return tmp_path / "model.PT2"

    return saved if request.param == "from a file" else lambda program: program


class Nested(nn.Module):
    def forward(self, x, more, mode, *, scale, bias=None):
        total = (x + more["a"] + more["b"][0]) * scale
        return Output(total, parts=(Pair(x.min(), x.max()), [x, None, len(mode), x.shape[0]]))


def test_arguments_and_results_keep_their_nesting(source):
    x = torch.arange(3.0)
    arguments = x, {"a": x * 2, "b": [x * 3]}, "fast"
    program = befit.compile(source(torch.export.export(Nested(), arguments, {"scale": x.clone(), "bias": None})))
    result = program(x, more=arguments[1], mode="fast", scale=x + 1, bias=None)
    assert list(result) == ["total", "parts"]
    assert result["total"].tolist() == [0, 12, 36]
    pair, (same, *constants) = result["parts"]
    assert (pair.low, pair.high, same.tolist(), constants) == (0, 2, [0, 1, 2], [None, 4, 3])
    with pytest.raises(befit.Error, match="fast"):
        program(x, arguments[1], "slow", scale=x, bias=None)


def test_related_sizes_and_their_ranges_are_checked(source):
    n = Dim("n", min=3, max=9)
    program = exported(
        lambda x, y: y[1:].view(-1, 2) + x[:, None], torch.ones(4), torch.ones(9), sizes=[{0: n}, {0: 2 * n + 1}]
    )
    compiled = befit.compile(source(program))
    assert compiled(torch.ones(3), torch.arange(7.0)).tolist() == [[2, 3], [4, 5], [6, 7]]
    with pytest.raises(befit.Error):
        compiled(torch.ones(3), torch.ones(9))
    for size in 2, 10:
        with pytest.raises(befit.Error, match=f"is {size}, but it was exported for 3 to 9"):
            compiled(torch.ones(size), torch.ones(2 * size + 1))


def test_sizes_that_only_their_sums_show_to_be_equal(tmp_path):
    """As the keys and the values in a language model's cache are."""

    def function(keys, values, new):
        keys, values = torch.cat([keys, new]), torch.cat([values, new])
        return keys[None].expand(2, keys.shape[0]) * values[None].expand(2, values.shape[0])

    program = exported(function, torch.ones(5), torch.ones(5), torch.ones(3), sizes=[{0: Dim.DYNAMIC}] * 3)
    arguments = torch.rand(2), torch.rand(2), torch.rand(1)
    assert_agrees(without_compiler(program, tmp_path)(*arguments), function(*arguments))


class Branching(nn.Module):
    def forward(self, x, more, *, y):
        x = x * 2 if x.shape[0] % 2 == 0 else x
        return x + 1 if more["a"][0].shape[0] > y.shape[0] else x


def test_sizes_at_which_the_module_would_take_another_path_are_refused(source):
    def call(function, *sizes):
        return function(torch.ones(sizes[0]), {"a": [torch.ones(sizes[1])]}, y=torch.ones(sizes[2]))

    free = {0: Dim.DYNAMIC}
    sizes = {"x": free, "more": {"a": [free]}, "y": free}
    exported = call(
        lambda *args, **kwargs: torch.export.export(Branching(), args, kwargs, dynamic_shapes=sizes), 4, 9, 3
    )
    program = befit.compile(source(exported))
    assert call(program, 2, 6, 5).tolist() == [3, 3]
    with pytest.raises(befit.Error, match=r"exported for sizes at which \(x.shape\[0\] % 2\) == 0"):
        call(program, 3, 6, 5)
    with pytest.raises(befit.Error, match=r"\[0\] > y.shape\[0\]"):
        call(program, 2, 5, 5)


@pytest.mark.parametrize(
    "test",
    [
        lambda n: n % 2 != 0,
        lambda n: n % 3 > 0,
        lambda n: n - 4 * (n // 4) != 0,
        lambda n: 2 * torch.sym_min(n // 2, (n + 3) // 3) >= n - 3,
        lambda n: torch.sym_max(n, 12) % 5 == 2,
        lambda n: abs(n - 10) < 3,
        lambda n: n**3 < 1500,
        lambda n: 2**n % 7 == 4,
        lambda n: (n & 6) == 2,
        lambda n: round(n / 4) == 3,
        lambda n: math.ceil(torch.sym_sqrt(n)) == 4,
        lambda n: math.ceil(torch._sym_log2(n)) == 4,
        lambda n: torch.sym_not((n < 9) | (n % 2 == 0)),
    ],
)
def test_a_call_is_refused_just_where_the_modules_test_of_a_size_fails(test):
    program = exported(lambda x: x + 1 if test(x.shape[0]) else x, torch.ones(11), sizes=[{0: Dim.DYNAMIC}])
    compiled = befit.compile(program)
    for size in range(2, 20):
        if test(size):
            assert compiled(torch.ones(size)).tolist() == [2] * size
        else:
            with pytest.raises(befit.Error, match="exported for"):
                compiled(torch.ones(size))


def test_a_guard_that_cannot_be_checked_is_named():
    program = exported(
        lambda x: x + bool(torch._sym_sin(len(x) * x.shape[1]) > 0), torch.ones(2, 4), sizes=[{1: Dim.AUTO}]
    )
    with pytest.warns(UserWarning, match="holds only where math.sin"):
        befit.compile(program)


@pytest.mark.parametrize("experts", [2, 3, 16])
def test_a_split_by_counts_from_data(experts, tmp_path):
    def function(x, counts, weights):
        torch._check_tensor_all(counts < 50)
        return torch.cat([rows @ weights[at] for at, rows in enumerate(x.split(counts.tolist()))])

    weights, counts = torch.randn(experts, 4, 5), torch.full([experts], 2)
    program = exported(function, torch.ones(2 * experts, 4), counts, weights, sizes=[{0: Dim.DYNAMIC}, None, None])
    compiled = without_compiler(program, tmp_path)
    for counts in torch.arange(experts), torch.randint(9, [experts]):
        x = torch.randn(counts.sum(), 4)
        assert_agrees(compiled(x, counts, weights), function(x, counts, weights))
    for rows, wrong in (len(x), counts + 1), (len(x) + 1, counts), (50 * experts, counts * 0 + 50):
        with pytest.raises(befit.Error):
            compiled(torch.ones(rows, 4), wrong, weights)


def test_sizes_have_the_names_that_the_user_gave_and_may_be_0_or_1(tmp_path):
    program = exported(lambda x: x.sum(1), torch.ones(4, 2), sizes=[{0: Dim("batch")}])
    compiled = without_compiler(program, tmp_path)
    assert "float32[batch, 2]" in str(compiled["main"].signature)
    assert [compiled(torch.ones(size, 2)).tolist() for size in (0, 1)] == [[], [2]]


def test_an_integer_argument_may_be_open(source):
    program = exported(lambda x, k: x[:k] * k, torch.ones(9), 3, sizes=[{0: Dim.DYNAMIC}, Dim.DYNAMIC])
    assert befit.compile(source(program))(torch.ones(7), 2).tolist() == [2, 2]


def test_tied_weights_are_stored_once(source):
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False))
    model[1].weight, ids = model[0].weight, torch.tensor([3, 49])
    program = source(torch.export.export(model, (ids,)))
    (main,) = befit.importers.import_model(program).body
    assert sum(op.name == "stablehlo.constant" for op in main.body) == 1
    assert_agrees(befit.compile(program)(ids), model(ids))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_weights_of_any_type_and_layout(source, dtype):
    model = nn.Conv2d(2, 3, 2).to(getattr(torch, dtype)).to(memory_format=torch.channels_last)
    x = torch.ones(1, 2, 2, 2, dtype=model.bias.dtype)
    assert_agrees(befit.compile(source(torch.export.export(model, (x,))))(x), model(x))


def test_later_training_does_not_reach_the_program():
    model, x = nn.Linear(300, 300), torch.ones(300)
    module, before = import_program(torch.export.export(model, (x,))), model(x)
    model.weight.data.zero_()
    assert_agrees(befit.compile(module)(x), before)


def test_subgraphs_survive_a_file(source):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x[1:] * 2, lambda x: -x[:-1], (x,))

    program = befit.compile(source(exported(function, torch.ones(4), sizes=[{0: Dim.DYNAMIC}])))
    assert [program(torch.tensor([sign, 2 * sign, 0])).tolist() for sign in (1.0, -1.0)] == [[4, 0], [1, 2]]


def test_a_saved_program_meets_new_sizes_without_pytorch(tmp_path):
    program = exported(lambda x: torch.fft.rfft(x).real, torch.ones(8), sizes=[{0: Dim.DYNAMIC}])
    befit.compile(program).save(tmp_path / "model.bef")
    script = "import sys; sys.modules['torch'] = None; import befit; print(befit.load(sys.argv[1])([1.0] * 6)[0])"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.bef"], text=True) == "6.0\n"


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda x, i: nn.functional.embedding(i, x), [4, -1]),
        (lambda x, i: x[i], [4, -5]),
        (lambda x, i: x[i, i], [3, -4]),
        (lambda x, i: x.index_select(1, i), [3, -1]),
        (lambda x, i: x.gather(0, i[None]), [4, -1]),
        (lambda x, i: x.scatter(0, i[None], 1), [4, -1]),
        (lambda x, i: x.index_put((i,), x[0]), [4, -5]),
        (lambda x, i: nn.functional.one_hot(i, 3), [3, -1]),
        (lambda x, i: x[i[1].item()], [4, -5]),
    ],
)
def test_an_index_out_of_range_is_an_error(function, wrong):
    x, good = torch.rand(4, 3), torch.tensor([0, 2])
    program = befit.compile(exported(function, x, good))
    for index in wrong:
        with pytest.raises((IndexError, RuntimeError)):
            function(x, torch.tensor([0, index]))
        with pytest.raises(befit.Error, match=r"exporting\.py:\d+: "):
            program(x, torch.tensor([0, index]))
    assert_agrees(program(x, good), function(x, good))


def test_an_assertion_on_data_is_kept():
    def function(x):
        torch._assert_async(x.sum() > 0, "the sum must be positive")
        return x * 2

    program = befit.compile(exported(function, torch.ones(2)))
    assert program(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(befit.Error, match="the sum must be positive"):
        program(-torch.ones(2))


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


class Unsupported(nn.Module):
    def forward(self, x):
        y = twice(twice(x))
        return torch.special.airy_ai(y)


def test_unsupported_ops_are_listed_with_their_lines(source):
    line = Unsupported.forward.__code__.co_firstlineno
    with pytest.raises(befit.Error) as caught:
        befit.compile(source(torch.export.export(Unsupported(), (torch.ones(2),))))
    assert f"tests.twice x2, at {__file__}:{line + 1}" in str(caught.value)
    assert f"special_airy_ai x1, at {__file__}:{line + 2}" in str(caught.value)


def test_an_unsupported_op_is_an_error_beside_a_random_one():
    with pytest.raises(befit.Error, match="special_airy_ai"):
        befit.compile(exported(lambda x: torch.special.airy_ai(torch.rand_like(x)), torch.ones(2)))


def test_a_module_gets_the_lines_that_export_it():
    with pytest.raises(befit.Error, match=r"torch\.export\.export\(model"):
        befit.compile(nn.ReLU())


def test_an_argument_that_the_module_changes_is_left_alone():
    x = np.array([-1, 1], np.float32)
    with pytest.warns(UserWarning, match="in place"):
        program = befit.compile(torch.export.export(nn.ReLU(inplace=True), (torch.ones(2),)))
    assert (program(x).tolist(), x.tolist()) == ([0, 1], [-1, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(8, 6, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(8, 6, bias=False, proj_size=3, batch_first=True),
        lambda: nn.GRU(8, 6, 2, batch_first=True, dropout=0.5),
        lambda: nn.RNN(8, 6, bidirectional=True, batch_first=True),
        lambda: nn.RNN(8, 6, nonlinearity="relu", batch_first=True),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    ],
)
def test_whole_layers(make, tmp_path):
    model, x = make().eval(), torch.randn(3, 4, 8)
    program = torch.export.export(model, (torch.randn(2, 4, 8),), dynamic_shapes=[{0: Dim.DYNAMIC}])
    assert_agrees(without_compiler(program, tmp_path)(x), model(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.linalg.cholesky, "linalg.cholesky: a matrix is not positive definite"),
        (torch.linalg.inv, "linalg.inv: a matrix is singular"),
        (lambda a: torch.linalg.solve_ex(a, a, check_errors=True)[0], "linalg.solve_ex: a matrix is singular"),
    ],
)
def test_a_factorisation_that_fails_is_an_error(function, message, source):
    program = befit.compile(source(exported(function, torch.eye(3))))
    with pytest.raises(befit.Error, match=message):
        program(torch.ones(3, 3))
    assert_agrees(program(torch.eye(3) * 4), function(torch.eye(3) * 4))


def test_an_embedding_shortens_the_rows_that_it_reads():
    layer, ids = nn.Embedding(9, 4, max_norm=1.0).requires_grad_(False), torch.tensor([[0, 3], [3, 8]])
    program = befit.compile(torch.export.export(layer, (ids,)))
    for each in ids, ids // 2:
        assert_agrees(program(each), layer(each))


def test_an_open_side_of_a_factorisation_gets_a_build_for_each_size():
    program = befit.compile(exported(torch.linalg.pinv, torch.randn(5, 3), sizes=[{0: torch.export.Dim.DYNAMIC}]))
    for a in torch.eye(4, 3) + 0.1, torch.eye(7, 3) - 0.1:
        assert_agrees(program(a), torch.linalg.pinv(a))
