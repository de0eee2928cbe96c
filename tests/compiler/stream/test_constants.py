import numpy as np

from befit.compiler.stream import Pool
from befit.ir import DenseElementsAttr


def test_entries_are_aligned_and_a_splat_takes_its_full_size():
    pool = Pool()
    arrays = [np.arange(3, dtype=np.int8), np.ones(20, np.float32), np.arange(2.0)]
    assert [pool.add(DenseElementsAttr.of(array)) for array in arrays] == [0, 64, 192]
    assert pool.size == 208


def test_equal_bytes_share_a_place_whatever_their_type_and_size():
    for size in (16, 100_000):
        data = np.arange(size, dtype=np.int32)
        pool = Pool([DenseElementsAttr.of(data[::-1].copy()), DenseElementsAttr.of(data)])
        assert pool.add(DenseElementsAttr.of(data.view(np.float32).reshape(4, -1).copy())) == 4 * size
        assert pool.find(DenseElementsAttr.of(data + 1)) is None
        assert len(pool.entries) == 2


def test_splats_of_different_sizes_differ():
    assert Pool([DenseElementsAttr.of(np.ones(20))]).find(DenseElementsAttr.of(np.ones(40))) is None
