"""Each rule against PyTorch, at fixed sizes and in one build for all sizes."""

import functools
import math
import operator

import pytest

import befit
from befit.importers.pytorch import import_program
from befit.importers.pytorch.rules import RULES
from tests.importers.pytorch.exporting import assert_agrees, exported, torch, without_compiler

aten, F = torch.ops.aten, torch.nn.functional

TRAINING = "computes a gradient, and export captures only the forward pass"
MEMORY = "asks where PyTorch keeps elements in memory, which a compiled program does not mirror"
REWRITTEN = "writes into a tensor, and export rewrites it into ops that do not"
WITHOUT_A_RULE = {
    "_adaptive_avg_pool2d_backward": TRAINING,
    "avg_pool2d_backward": TRAINING,
    "convolution_backward": TRAINING,
    "embedding_dense_backward": TRAINING,
    "max_pool2d_with_indices_backward": TRAINING,
    "native_group_norm_backward": TRAINING,
    "native_layer_norm_backward": TRAINING,
    "sym_is_contiguous": MEMORY,
    "sym_storage_offset": MEMORY,
    "sym_stride.int": MEMORY,
    "_native_batch_norm_legit": REWRITTEN,
    "atan2.out": REWRITTEN,
    "resize_": "changes the size of a tensor's memory, whose new part has no defined values",
}
"""The core ATen ops that have no rule."""

CASES = {}
SIZES = [{"n": 5, "m": 8}, {"n": 7, "m": 13}, {"n": 4, "m": 4}]
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 30.0, -30.0, 1e-20, math.inf, -math.inf, math.nan]


def case(*specs, is_open=True):
    """A spec is a kind of tensor and its shape, in which `n` and `m` may be open."""

    def add(function):
        CASES[function.__name__] = function, specs, is_open
        return function

    return add


def made(spec, sizes):
    kind, *dims = spec.split()
    shape = [sizes.get(dim) or int(dim) for dim in dims]
    if kind == "extreme":
        return torch.tensor(EXTREMES)[torch.randint(len(EXTREMES), shape)]
    if kind == "index":
        return torch.randint(4, shape)
    if kind == "bool":
        return torch.rand(shape) < 0.5
    dtype = getattr(torch, kind)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    return (torch.randint(1, 10, shape) * (torch.randint(2, shape) * 2 - 1)).to(dtype)


def each(names, *arguments):
    return [getattr(aten, name)(*arguments) for name in names.split()]


UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isinf isnan log log10 log1p log2 "
    "logical_not neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc square signbit angle"
)


@case("float n m")
def unary(x):
    return each(f"{UNARY} erfinv lgamma special_i1e", x), torch.digamma(x.abs()), torch.special.zeta(x * x + 2, x.exp())


@case("extreme 200", is_open=False)
def unary_at_extremes(x):
    return each(UNARY, x)


@case("int32 n", "uint8 n", "bool n")
def unary_of_integers(x, byte, flag):
    names = "abs bitwise_not ceil floor round trunc neg relu sign sqrt sigmoid isinf isnan logical_not reciprocal"
    return each(names, x), each(names, byte), each("bitwise_not sign exp logical_not", flag)


@case("float n m")
def activations(x):
    plain = each("gelu silu elu leaky_relu hardtanh softplus hardswish hardsigmoid mish selu celu log_sigmoid", x * 3)
    return plain, F.gelu(x, approximate="tanh"), aten.elu(x, 2, 3, 0.5), F.softplus(x, 2, 1), F.prelu(x, x[0, :1])


BINARY = "add sub mul div fmod remainder eq ne lt le gt ge"


@case("float n m", "float m", "int64 n 1")
def binary(x, y, k):
    more = "atan2 maximum minimum logical_and logical_or logical_xor copysign hypot nextafter"
    by_number = [getattr(aten, name).Scalar(x, 0.7) for name in f"{BINARY} copysign".split()]
    return each(f"{BINARY} {more}", x, y), each(BINARY, k, y), by_number, torch.sub(x, y, alpha=3), 2 - x, 2 % y


@case("extreme 300", "extreme 300", is_open=False)
def binary_at_extremes(x, y):
    names = "add mul div eq lt ge atan2 maximum minimum fmax fmin pow logical_and"
    return each(names, x, y), torch.clamp(x, y, y + 1), x.clamp(-1, 1), x**0.5, x**2, x**-1


@case("int64 n m", "int32 m", "bool n m", "uint8 m")
def binary_of_integers(x, y, flag, byte):
    bits = "bitwise_and bitwise_or bitwise_xor"
    by_number = [getattr(aten, name).Scalar(x, 3) for name in f"{BINARY} {bits}".split()]
    shifts = x << 2, x >> 1, x << y.abs(), x >> y.abs(), each("bitwise_left_shift bitwise_right_shift", x, 2)
    shifts += (each("bitwise_left_shift bitwise_right_shift", x, y.abs()),)
    logic = each(f"add mul maximum minimum eq lt {bits}", flag, flag[0])
    return each(f"{BINARY} {bits}", x, y), by_number, shifts, logic, byte + y, byte > y, x > 2.5, x * 0.5, flag + 1


@case("float n m", "float m", "int64 n m", "int64 m")
def quotients_and_powers(x, y, i, j):
    pairs = (x, y), (i, j), (x, 0.3), (i, -2), (torch.ones_like(x), 0.1)
    quotients = [torch.div(*pair, rounding_mode=mode) for pair in pairs for mode in ("floor", "trunc")]
    powers = [x.abs() ** power for power in (0, 1, 3, -0.5, -2, 1.7, y)]
    return quotients, aten.div.Scalar_mode(i, 2, rounding_mode="floor"), powers, 2**x, i**2, i ** j.abs(), i // j


@case("float16 n m", "bfloat16 n m", "float64 n m")
def other_floats(half, brain, double):
    return (
        [
            (x * 0.1, x + x[0], x.sum(1), x.softmax(1), F.gelu(x), x > 0.3, x.mean(), F.layer_norm(x[:, :3], [3]))
            for x in (half, brain, double)
        ],
        half + brain,
        half * double[0, 0],
        half < brain,
    )


@case("float n m", "bool n m", "int32 m")
def conversions(x, flag, k):
    casts = [(x * 9).to(dtype) for dtype in (torch.int64, torch.int8, torch.bool, torch.float16, torch.float64)]
    bits = x.view(torch.int32), x.view(torch.uint8), x[:, :2].contiguous().view(torch.int64)
    choices = torch.where(flag, x, k), torch.where(flag, 1, 2.5), x.masked_fill(flag, -math.inf), x.clamp(min=0)
    return casts, bits, choices, flag.float(), k.to(torch.uint8), k.clamp(max=2.5), x.clone(), aten.alias(x), x.detach()


@case("float n m", "int64 m")
def making(x, k):
    n, m = x.shape
    ranges = torch.arange(n), torch.arange(m, 1, -2), torch.arange(0.5, 3, 0.3), torch.arange(2, m, dtype=torch.float32)
    ranges += (torch.arange(2.1, -2.9, -1.0, dtype=torch.int64),)
    filled = torch.full((n, 2), m), torch.full_like(k, 2.7), aten.fill.Scalar(x, 3), aten.fill.Tensor(x, k[0])
    empty = torch.empty(n, 2).fill_(1), torch.empty_strided((n, 2), (2, 1)).zero_(), torch.empty_like(x) > math.inf
    return ranges, filled, empty, torch.scalar_tensor(n), aten.copy(x, k), torch.eye(n), torch.tensor([1, 2]) + n


@case("float n m 6")
def views(x):
    n, m, _ = x.shape
    shapes = x.view(-1, 3), x.reshape(n, -1), x.view(n, m, 2, 3).transpose(1, 2).reshape(n, 2, -1), x.permute(2, 0, -2)
    ones = x[:, None].expand(2, -1, 3, m, 6), x[:1].squeeze(0), x[:1, :1].squeeze(), x.squeeze(2), x.unsqueeze(-1)
    parts = x.split([1, 5], -1), x.chunk(3, 2), x.unbind(2), x.split([1, n - 1])
    joined = torch.cat([x, x.int(), x[:, :2]], 1), torch.stack([x, x], -1), torch.cat([torch.empty(0), x], 2)
    return shapes, ones, parts, joined, x.flip(0, -1), x.repeat(2, 1, 2, 1), x.roll(2, 1), x.tril(1), x.triu(-1)


@case("float n m")
def slices(x):
    y = x.clone()
    y[1:3], y[:, ::2], y[-1] = 1, x[:, ::2] * 2, x[0]
    y[:, 1] += 1
    diagonals = [x.diagonal(offset) for offset in (0, 1, -2)]
    return (
        y,
        x / x[:, -1:],
        x - x[:1],
        x[1:],
        x[:, -3:-1],
        x[::2, 1::3],
        x[2],
        x[:, -1],
        x[:, :100],
        x[3:2],
        diagonals,
        x.unfold(1, 2, 1),
    )


@case("float 4 6", is_open=False)
def strides(x):
    return (
        x.as_strided((3, 3), (2, 5), 1),
        (x.t() * 2).as_strided((2, 12), (12, 1)),
        x.diagonal(9),
        x.unfold(1, 3, 2),
        x.diag_embed(),
    )


@case("float 2 3 n m 4")
def padding(x):
    inside = [
        F.pad(y, amounts, mode)
        for mode in ("reflect", "replicate", "circular")
        for y, amounts in ((x[0, 0], (1, 2)), (x[0], (3, 0, 1, 2)), (x, (1, 1, 2, 0, 0, 3)))
    ]
    return inside, F.pad(x, (1, -2, 0, 3), value=1.5), F.pad(x[0], (-2, 3, 1, -1), "reflect")


@case("float n m 4", "index n", "index 2 1")
def gathers(x, i, j):
    indexed = x[i], x[:, j], x[i, j], x[i, :, j], x[:, i, j], x[-i - 1], x[j, i, 1], aten._unsafe_index(x, [i])
    along = x.gather(1, i[:, None, None].expand(-1, 2, 3)), x.index_select(-1, i), x.index_select(0, i[0])
    return indexed, along, F.embedding(j, x[0]), F.one_hot(i, 4), x.take(i)


@case("float n m", "index 3 m", "float 3 m")
def scatters(x, i, y):
    distinct = (i[:1] + torch.arange(3)[:, None]) % 4
    reduced = [
        x.scatter_reduce(0, i, y, how, include_self=own)
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    ]
    old = aten.scatter.reduce(x, 0, i, y, reduce="add"), aten.scatter.value_reduce(x, 0, i, 2, reduce="multiply")
    return x.scatter(0, distinct, y), x.scatter(1, i[:, :2], 7), x.scatter_add(0, i, y), reduced, old


@case("float n m 4", "index 3", "bool n m")
def puts(x, i, mask):
    rows, y, z = (i[0] + torch.arange(3)) % 4, x.clone(), x.clone()
    y[rows], z[mask] = x[0], 0.5
    y[:, rows, -rows] = x[:, :3, 0]
    z[rows, :, i] = x[:3, :, 1]
    added = x.index_put((i, i), x[0, 0], True), x.index_add(1, i, x[:, :3]), aten._unsafe_index_put(x, [i], x[0], True)
    return y, z, added, x.index_copy(0, rows, x[:3]), x.masked_scatter(mask[..., None], x * 2)


@case("float n m", "bool n m", "index n")
def sizes_in_data(x, mask, counts):
    y = x.clone()
    y[mask] = x[mask] * 2
    count = counts[0].item()
    torch._check(count >= 0)
    torch._check(count < 4)
    taken = x[:count], x[count], torch.zeros(count), torch.arange(count), x.repeat_interleave(counts, 0)
    return mask.nonzero(), x[mask], x[mask[:, 0]].sum(0), y, taken, x * x[0, 0].item(), x.masked_select(mask)


@case("float 6 8", "index 9", "float 9", is_open=False)
def bags(table, ids, weights):
    offsets = torch.tensor([0, 2, 2, 7])
    plain = [F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")]
    weighted = F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)
    return plain, weighted, F.embedding_bag(ids.view(3, 3), table), aten._embedding_bag(table, ids, offsets)[0]


@case("float n m", "int64 n m")
def searches(x, k):
    edges, rows = torch.tensor([-3, 0, 0, 2]), k.sort().values
    by_number = torch.searchsorted(edges, 0), aten.bucketize.Scalar(0.5, edges)
    return torch.bucketize(x, edges), torch.bucketize(k, edges, right=True), torch.searchsorted(rows, k), by_number


@case("int64 n m", "index m", "float m")
def counting(k, bins, x):
    distinct = k.unique(return_inverse=True, return_counts=True), bins.unique_consecutive(True, True), x.unique()
    return distinct, bins.bincount(), bins.bincount(minlength=9), bins.bincount(x), x.histc(4, -1, 1)


@case("float n m", "float 3 3 2")
def rarer_ops(x, w):
    y, z = x.clone(), x.clone()
    y.diagonal(1).mul_(2)
    z[:3, :3] = z[:3, :3].clone().fill_diagonal_(7)
    copies = torch.view_copy(x, [-1]), torch.permute_copy(x, (1, 0))
    products = torch.addmv(x[:, 0], x, x[0], beta=2), F.bilinear(x[:, :3], x[:, :2], w, w[:, 0, 0]), x.dist(y, 3)
    return y, z, copies, products, x.median(), x.median(1, True), x.logcumsumexp(0)


@case("float n m 3", "int32 n m", "bool n m")
def reductions(x, k, flag):
    whole = [each("sum prod max min any all argmax argmin", y) for y in (x, k)], flag.sum(), x.mean()
    along = [each("sum prod amax amin max min any all argmax argmin", y, 1, True) for y in (x, k)]
    several = x.sum((0, -1)), x.mean((0, 2), True), x.amax((0, 1)), flag.any((0, 1)), flag.amax(0), x.logsumexp(1)
    spread = x.var(), aten.var.dim(x, [1], False), x.std(0), torch.var_mean(x, (0, 2), correction=2, keepdim=True)
    norms = [torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3, math.inf, -math.inf)]
    totals = [each("cumsum cumprod cummax cummin", y, 1) for y in (x, k)], flag.cumsum(0)
    return whole, along, several, spread, norms, totals


@case("extreme 40 5", is_open=False)
def order_at_extremes(x):
    ordered = [x.sort(stable=True, dim=0, descending=way) for way in (False, True)]
    return ordered, each("max min argmax argmin amax cummax cummin", x, 1), x.topk(3).values, x.topk(2, 0, False).values


@case("float n m", "int64 n m")
def sorting(x, k):
    return x.sort(), x.argsort(0, True), k.sort(stable=True), x.topk(3), x.topk(2, 0, False), x.kthvalue(2, 0)


@case("float", "float 0 3", is_open=False)
def no_dimensions_or_no_elements(x, none):
    lone = each("sum amax argmax max cumsum sort squeeze any prod", x, 0), x.softmax(0), x.flip(0), x.topk(1)
    return lone, none.sum(0), none.mean(0), none.t() @ none, none.softmax(1), none.cumsum(0), none.sort(), none + 1


@case("float n m", "float m 3", "float 2 n m")
def products(x, y, z):
    plain = x.mm(y), z @ y, x @ y[:, 0], z.bmm(z.mT), torch.einsum("bnm,mk->kb", z, y), x.long() @ y.long()
    added = torch.addmm(y[0], x, y, beta=2, alpha=0.5), torch.addmm(y[0] / 0, x, y, beta=0), F.linear(z, y.t(), y[0])
    return plain, added, [torch.cdist(z, x[:2] + 1, order) for order in (1, 2, math.inf)]


@case("float 5 m")
def pair_distances(x):
    return F.pdist(x), F.pdist(x, 3)


@case("float n 6 m", "float 6", "float 6")
def normalisation(x, scale, bias):
    last, variance = x.transpose(1, 2), scale * scale + 0.1
    layers = aten.native_layer_norm(last, [6], scale, bias, 1e-5), F.rms_norm(last, [6], scale), F.normalize(x)
    groups = aten.native_group_norm(x, scale, bias, x.shape[0], 6, x.shape[2], 2, 1e-5), F.instance_norm(x)
    running = bias.clone(), variance.clone()
    batches = F.batch_norm(x, bias, variance, scale, bias), F.batch_norm(x, *running, scale, None, True), running
    return layers, groups, batches, x.softmax(1), x.log_softmax(-1)


@case("float 2 4 n 8", "float 2 4 m 8", "bool n m", "float 2 1 n m")
def attention(query, key, mask, bias):
    attend, value = F.scaled_dot_product_attention, key[..., :5] * 2
    blind = mask & (torch.arange(mask.shape[0]) > 0)[:, None]
    masks = [attend(query, key, value, each) for each in (None, blind, bias, bias.masked_fill(~blind, -math.inf))]
    shared = attend(query, key[:, :2], value[:, :2], enable_gqa=True)
    return masks, shared, attend(query, key, value, is_causal=True, scale=0.3)


@case("float 2 4 n m", "float 4 2 3 2", "float 4")
def convolutions(x, w, bias):
    forward = F.conv2d(x, w, bias, (2, 1), (1, 2), (1, 2), 2), F.conv2d(x[0, :2], w, padding="same")
    backward = F.conv_transpose2d(x, w, bias, 2, 1, (1, 0), 2), F.conv_transpose1d(x[:, :, 0], w[..., 0], dilation=2)
    return forward, backward, F.conv1d(x[:, :2, 0], w[..., 0], stride=2), F.conv3d(x[:, None], w[:, None], padding=1)


@case("float 2 3 n m")
def pools(x):
    greatest = [F.max_pool2d(x, 3, 2, 1, ceil_mode=up, return_indices=True) for up in (False, True)]
    greatest += F.max_pool3d(x, 2, return_indices=True), F.max_pool2d(x[0], 2, 1, dilation=2)
    means = [F.avg_pool2d(x, 3, 2, 1, up, counts) for up in (False, True) for counts in (False, True)]
    return greatest, means, F.avg_pool1d(x[0], 2), F.avg_pool3d(x, 2, 1), F.avg_pool2d(x, 2, divisor_override=3)


@case("float 2 3 n m")
def adaptive_pools(x):
    means = [F.adaptive_avg_pool2d(x, size) for size in (1, (3, 2), (None, 9))], F.adaptive_avg_pool3d(x, 2)
    greatest = F.adaptive_max_pool2d(x, (3, 2), True), F.adaptive_max_pool3d(x, 2, True)
    return means, F.adaptive_avg_pool1d(x[0], 3), greatest


@case("float 2 4 5 8", is_open=False)
def patches(x):
    columns = F.unfold(x, (2, 3), 1, 1, 2)
    smooth = [F.interpolate(x, (3, 11), mode=mode, antialias=True) for mode in ("bilinear", "bicubic", "lanczos")]
    return (
        columns,
        F.fold(columns, (5, 8), (2, 3), 1, 1, 2),
        F.pixel_shuffle(x, 2),
        smooth,
        F.avg_pool2d(x, 2, 2, 1, True),
    )


@case("float 2 3 n m")
def nearest_pixels(x):
    ways = {"scale_factor": 2}, {"scale_factor": 1.5}, {"size": 7}
    images = x[0], x, x[None]
    return [F.interpolate(y, mode=mode, **way) for y in images for mode in ("nearest", "nearest-exact") for way in ways]


@case("float 2 3 n m")
def interpolation(x):
    ways = {"scale_factor": 2}, {"scale_factor": 0.7}, {"size": 6, "align_corners": True}
    modes = {"linear": x[0], "bilinear": x, "bicubic": x, "trilinear": x[None]}
    return [F.interpolate(y, mode=mode, **way) for mode, y in modes.items() for way in ways]


@case("float 2 3 n m", "float 2 3 4 3")
def sampling(x, grid):
    ways = zip(("bilinear", "nearest", "bicubic") * 3, sorted(("zeros", "border", "reflection") * 3), [True, False] * 5)
    return [F.grid_sample(x, grid[..., :2], *way) for way in ways], F.grid_sample(
        x[:, None], grid[:, None], "bilinear", "zeros", False
    )


@case("float n 6 8", "complex64 n 5")
def fourier(x, z):
    fft = torch.fft
    real = fft.rfft(x), fft.rfft2(x, norm="ortho"), fft.fft(x, dim=1), fft.irfft(z), fft.irfft2(fft.rfft2(x), (6, 7))
    parts = z.abs(), z.angle(), z.real, z.conj() * 2j, torch.polar(x, x), torch.complex(x, -x), z.conj_physical()
    return real, fft.fft(z, norm="forward"), fft.ifft(z), parts, torch.view_as_complex(x.view(-1, 2))


@case("float n m")
def arithmetic_on_sizes(x):
    n, m = x.shape
    whole = n + m, m - n, n * m, m // 3, m % 3, -n, n**2, torch.sym_max(n, m), torch.sym_min(n, 6), aten.sym_numel(x)
    rounded = math.floor(m / 3), math.ceil(m / 3), math.trunc(m * 0.7), round(m / 3), torch.sym_sum([n, m, 1])
    tests = [test(n, m) for test in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)]
    logic = (n > 4) & (m > 9), (n > 6) | (m < 5), torch.sym_not(n > 4), torch.sym_ite(n > 4, n, m)
    return whole, rounded, tests, logic, x / torch.sym_sqrt(m), x * m**-0.5, x.new_ones(math.ceil(m / 3))


@case("float n m", "float m")
def branches_and_loops(x, y):
    from torch._higher_order_ops import scan, while_loop

    by_data = torch.cond(x.sum() > 0, lambda x: (x + y, x.sum()), lambda x: (x * 2, y.max()), (x,))
    by_size = torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))
    doubled = while_loop(lambda i, x: x.abs().sum() < 999, lambda i, x: (i + 1, x * 2 + y), (torch.tensor(0), x))
    totals = scan(lambda total, row: (total * y + row, (total.max(), row > 0)), y.clone(), x)
    return by_data, by_size, doubled, totals, torch._higher_order_ops.map(lambda row, y: row * y, x, y)


@case("float 5 m", "long 5 m", "index 5 m", "extreme 5 m")
def digits_and_divisors(x, i, k, wild):
    digits = x.round(decimals=2), (x * 99).round(decimals=-1), x.ldexp(i), x.ldexp(x), x.frexp(), wild.double().frexp()
    reflected = [getattr(torch, f"bitwise_{name}")(5, k) for name in ("and", "or", "xor", "left_shift", "right_shift")]
    return digits, reflected, i.gcd(k * 6), i.lcm(k * 2), k.byte().gcd(i.byte()), F.rrelu(x)


@case("float n m", "index n m")
def commonest_and_middle(x, k):
    modes = [k.mode(axis, keep) for axis, keep in ((0, True), (1, False))]
    holes, most = x.log(), [(values, k.gather(1, places[:, None])) for values, places in modes[1:]]
    middles = holes.nanmedian(), holes.nanmedian(0, True).values, x.nanmedian(1)
    return (
        modes[0].values,
        most,
        middles,
        x.histc(5),
        (x * 0).histc(4),
        x.nonzero_static(size=3),
        (x > 1).nonzero_static(size=40),
    )


@case("index n 2", "index 2 m")
def distinct_slices(i, j):
    pairs = ((i // 2, 0), (j // 2, 1), (j // 2, -1))
    rows = [x.unique(return_inverse=True, return_counts=True, dim=axis) for x, axis in pairs]
    return rows, [x.unique_consecutive(True, True, axis) for x, axis in pairs]


@case("float 4 m", "index n", "float n m")
def rows_reduced_and_elements_put(x, k, source):
    reduced = [x.index_reduce(0, k, source, how, include_self=own) for how in ("mean", "amax") for own in (False, True)]
    return reduced, x.put(k - 2, source[:, 0], True), aten.embedding_renorm(x, k, 1.5, 2)


@case("float 9")
def tables(x):
    windows = [getattr(torch, f"{name}_window")(9) for name in ("bartlett", "blackman", "hamming", "kaiser")]
    places = torch.tril_indices(4, 3), torch.triu_indices(3, 4, 1)
    return [x * window for window in windows], torch.fft.fftfreq(9), torch.fft.rfftfreq(8, 0.5), places


@case("float n 2 9 8", "float n 2 3", is_open=False)
def fractional_pools(x, draws):
    flat = F.fractional_max_pool2d(x, (2, 3), (5, 4), None, True, draws[..., :2].sigmoid())
    return flat, F.fractional_max_pool3d(x.view(-1, 2, 3, 4, 6), 2, (1, 2, 4), None, True, draws.sigmoid())


@case("float n 3", "int8 n 16", "int8 16 8", is_open=False)
def quantisation(x, i, j):
    import torch.ao.quantization.fx._decomposed

    ops, scales, zeros = torch.ops.quantized_decomposed, torch.tensor([0.1, 0.013, 0.2]), torch.tensor([0, 3, -2])
    whole, each = (0.013, 3, -99, 99), (scales, zeros, 1, -128, 127)
    levels = ops.quantize_per_tensor(x, *whole, torch.int8), ops.quantize_per_channel(x, *each, torch.int8)
    reals = ops.dequantize_per_tensor(i, *whole, torch.int8), ops.dequantize_per_channel(levels[1], *each, torch.int8)
    fake = torch.fake_quantize_per_channel_affine(x, scales, zeros.int(), 1, -128, 127)
    return levels, reals, fake, torch.fake_quantize_per_tensor_affine(x, *whole), torch._int_mm(i, j)


@case("float n 3 4", "float n 4 m", "float 3")
def beyond_the_core(x, y, v):
    normalised = torch.native_batch_norm(x, v, v, v, v.exp(), False, 0.1, 1e-5)[0]
    fused = torch._addmm_activation(y[0, 0], x[0], y[0])
    return torch.addbmm(y[0, 0], x, y, beta=2), normalised, fused, torch.unbind_copy(x, 1)


def solved(a, y):
    """Vectors are compared by what they span, since their signs are free."""
    linalg, good = torch.linalg, a @ a.mH + torch.eye(a.shape[-1])
    lower, factors = linalg.cholesky(good), linalg.lu_factor(a)
    cholesky = lower, linalg.cholesky_ex(good, upper=True), y.cholesky_solve(lower), lower.mH.cholesky_inverse(True)
    solutions = (
        linalg.solve(a, y),
        linalg.solve(a, y[:, 0]),
        linalg.solve(a, y.mH, left=False),
        linalg.solve(a, a[..., 0]),
    )
    by_factors = factors, linalg.lu_solve(*factors, y, adjoint=True), linalg.lu(y), linalg.lu(y.mT), linalg.inv(a)
    triangular = (
        linalg.solve_triangular(good, y, upper=True),
        linalg.solve_triangular(lower, y.mT, upper=False, left=False, unitriangular=True),
        torch.triangular_solve(y, lower, upper=False, transpose=True),
    )
    return cholesky, solutions, by_factors, triangular, linalg.det(a), linalg.slogdet(a), linalg.matrix_exp(a)


def decomposed(a, y):
    linalg = torch.linalg
    (values, vectors), (u, singular, vh), full = linalg.eigh(a, "U"), linalg.svd(y, False), linalg.svd(y)
    hermitian = values, vectors * values[..., None, :] @ vectors.mH, linalg.eigvalsh(a), linalg.pinv(a, hermitian=True)
    by_svd = (
        singular,
        u * singular @ vh,
        full.U @ full.U.mH,
        full.Vh @ full.Vh.mH,
        linalg.pinv(y),
        linalg.matrix_rank(y),
    )
    roots, right = linalg.eig(a)
    general = roots.abs().sort().values, (a.to(right.dtype) @ right - right * roots[..., None, :]).abs() < 1e-9
    orthogonal = [linalg.qr(x, mode) for x in (y, y.mT) for mode in ("reduced", "complete", "r")]
    return (
        hermitian,
        by_svd,
        general,
        orthogonal,
        linalg.eigvals(a).sum(-1),
        linalg.pinv(y, rtol=0.4),
        linalg.svdvals(a),
    )


@case("float64 n 3 3", "float64 3 6")
def solvers(a, y):
    return solved(a, y)


@case("float64 n 4 4", "float64 4 6")
def decompositions(a, y):
    return decomposed(a, y)


@case("complex128 2 4 4", "complex128 4 3", is_open=False)
def complex_linear_algebra(a, y):
    packed = torch.geqrf(y)
    return solved(a, y), decomposed(a, y), packed, torch.linalg.householder_product(*packed)


@case("float 9 6", "float 6", is_open=False)
def a_multivariate_normal(x, centre):
    spread = x.T @ x + torch.eye(x.shape[1])
    return torch.distributions.MultivariateNormal(centre, spread, validate_args=False).log_prob(x), spread.inverse()


@case("float 5 m", "index 5 m")
def special_functions(x, k):
    special, names = (
        torch.special,
        ["i0", "i0e", "i1", "i1e", "erfcx", "log_ndtr", "bessel_j0", "bessel_j1", "spherical_bessel_j0"],
    )
    names += ["bessel_y0", "bessel_y1", "modified_bessel_i0", "modified_bessel_i1"]
    names += [f"{scaled}modified_bessel_k{order}" for scaled in ("", "scaled_") for order in (0, 1)]
    gammas = special.gammainc(k * 2.0, x.exp()), special.gammaincc(x.exp(), k * 2.0), special.zeta(3, x.exp())
    poly = [special.polygamma(order, x.exp()) for order in (0, 1, 3)]
    return [getattr(special, name)(x * 3) for name in names], gammas, poly, special.ndtri(x), special.i0(k)


@case("float64 5 m", "long m")
def orthogonal_polynomials(x, degree):
    names = ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
    names += [f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"]
    by_number = torch.special.legendre_polynomial_p(x, 3), torch.special.chebyshev_polynomial_t(0.5, degree.double())
    return [getattr(torch.special, name)(x, degree) for name in names], by_number


def arguments_of(name, sizes):
    torch.manual_seed(sizes["m"])
    return [made(spec, sizes) for spec in CASES[name][1]]


@functools.cache
def module_of(name, is_open):
    function, specs, _ = CASES[name]
    axes = [[axis for axis, dim in enumerate(spec.split()[1:]) if dim.isalpha()] for spec in specs]
    sizes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes] if is_open else None
    return import_program(exported(function, *arguments_of(name, SIZES[0]), sizes=sizes))


OPEN_CASES = [name for name, (_, _, is_open) in CASES.items() if is_open]


@pytest.mark.parametrize("name", CASES)
def test_at_fixed_sizes(name):
    arguments = arguments_of(name, SIZES[0])
    assert_agrees(befit.compile(module_of(name, False))(*arguments), CASES[name][0](*arguments))


@pytest.mark.parametrize("name", OPEN_CASES)
def test_in_one_build_for_all_sizes(name, tmp_path):
    program = without_compiler(module_of(name, True), tmp_path)
    for sizes in SIZES:
        arguments = arguments_of(name, sizes)
        assert_agrees(program(*arguments), CASES[name][0](*arguments))


def core_ops():
    from befit.importers.pytorch.nodes import op_name

    names = [name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    overloads = (getattr(getattr(aten, name), overload or "default") for name, _, overload in names)
    return {op_name(op) for op in overloads if torch.Tag.core in op.tags}


def test_every_core_op_has_a_rule_or_a_reason():
    assert core_ops() - set(RULES) == set(WITHOUT_A_RULE)


def test_the_cases_reach_the_rule_of_every_core_op():
    modules = [module_of(name, name in OPEN_CASES) for name in CASES]
    reached = {op.name.removeprefix("aten.") for module in modules for function in module.body for op in function.body}
    elsewhere = {"rand", "randn", "randperm", "native_dropout", "sym_numel"}  # in test_state.py, and below
    assert core_ops() - set(WITHOUT_A_RULE) - reached == elsewhere


def test_the_number_of_elements():
    """Tracing multiplies the sizes instead, so the node is written here."""
    from torch.fx.experimental.proxy_tensor import make_fx

    from befit.importers.pytorch.traced import read_traced

    traced = make_fx(lambda x: [x.shape[0]], tracing_mode="symbolic")(torch.ones(2, 3))
    (size,) = traced.graph.find_nodes(op="call_function", target=aten.sym_size.int)
    size.target, size.args = aten.sym_numel.default, size.args[:1]
    assert befit.compile(read_traced(traced)[0])(torch.ones(4, 5)) == [20]
