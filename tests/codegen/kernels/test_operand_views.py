"""Products whose operands are views of one stored tensor."""

import numpy as np
import pytest

import befit


@pytest.mark.parametrize(("batch", "heads", "rows", "width"), [(3, 2, 4, 4), (2, 3, 5, 8), (2, 4, 40, 16)])
def test_heads_that_are_slices_of_one_projection(batch, heads, rows, width):
    """The batch and the heads share a counter, and a slice lies between them in memory."""
    whole, part = (f"tensor<{rows}x{batch}x{parts}x{heads * width}xf32>" for parts in (3, 1))
    split, operand = f"tensor<{rows}x{batch}x{heads}x{width}xf32>", f"tensor<{batch}x{heads}x{rows}x{width}xf32>"
    result = f"tensor<{batch}x{heads}x{rows}x{rows}xf32>"
    views = "".join(
        f"""
        %s{at} = stablehlo.slice %x [0:{rows}, 0:{batch}, {at}:{at + 1}, 0:{heads * width}] : ({whole}) -> {part}
        %r{at} = stablehlo.reshape %s{at} : ({part}) -> {split}
        %t{at} = stablehlo.transpose %r{at}, dims = [1, 2, 0, 3] : ({split}) -> {operand}"""
        for at in (0, 2)
    )
    text = f"""func.func @main(%x: {whole}) -> {result} {{ {views}
        %y = stablehlo.dot_general %t0, %t2, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [3]
            : ({operand}, {operand}) -> {result}
        return %y : {result}
    }}"""
    x = np.random.default_rng(0).integers(-9, 9, (rows, batch, 3, heads * width)).astype(np.float32)
    queries, _, keys = x.reshape(rows, batch, 3, heads, width).transpose(2, 1, 3, 0, 4)
    np.testing.assert_array_equal(befit.compile(text.encode())(x), queries @ keys.swapaxes(-1, -2))
