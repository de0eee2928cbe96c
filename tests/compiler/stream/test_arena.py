import itertools
import random

from befit.compiler.stream.arena import Packing, Request, pack, peak


def random_requests(seed):
    """Mostly short lives, with a few long ones, in sizes over three orders of magnitude."""
    choose = random.Random(seed)
    starts = [choose.randrange(100) for _ in range(choose.randint(1, 80))]
    return [Request(64 * int(2 ** choose.uniform(0, 10)), x, x + int(choose.paretovariate(0.7))) for x in starts]


def test_buffers_live_together_do_not_overlap_and_little_is_wasted():
    for seed in range(200):
        requests = random_requests(seed)
        size, offsets = pack(requests)
        assert peak(requests) <= size <= 1.1 * peak(requests), seed
        assert size == max(offset + request.size for offset, request in zip(offsets, requests))
        for (a, first), (b, second) in itertools.combinations(zip(offsets, requests), 2):
            together = first.first <= second.last and second.first <= first.last
            assert not together or a + first.size <= b or b + second.size <= a


def test_a_case_that_no_fixed_order_solves():
    """The first layers of a residual network."""
    lives = [(619, 1, 2), (3136, 2, 3), (784, 3, 11), (841, 4, 7), (1764, 5, 6), (1764, 6, 7), (784, 7, 8)]
    requests = [Request(*life) for life in [*lives, (841, 8, 11), (1764, 9, 10), (1764, 10, 11)]]
    assert pack(requests).size <= 1.02 * peak(requests)


def test_the_peak_counts_both_ends_of_a_life():
    assert peak([Request(64, 0, 1), Request(128, 1, 2), Request(64, 3, 3)]) == 192


def test_nothing_needs_no_arena():
    assert pack([]) == Packing(0, [])
