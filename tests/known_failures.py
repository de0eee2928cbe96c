"""Every case that is known to fail, with its reason. A listed case that passes fails its test."""

KNOWN_FAILURES: dict[str, str] = {
    "testdata/cosh_float32_20_20_chlo": "one stored value is 4 ULP from the correctly rounded one; 3 are allowed",
    "testdata/cumprod_complex64_8_9": "products near 1e5 are a few ULP off, against an absolute tolerance of 0.001",
    "testdata/pow_complex64_20_30_complex64_20_30": "the stored values are less accurate than the tolerance",
    "testdata/random_gamma_float64_3_chlo": "a long formula ends 5 ULP from one stored value; 3 are allowed",
    "testdata/sin_complex64_20_20": "one stored value is 1 ULP off at 5e4, against an absolute tolerance of 0.001",
    "testdata/sinh_float32_20_20_chlo": "stored values are 6 ULP from the correctly rounded ones; 3 are allowed",
    "testdata/tanh_float32_20_20": "native code is 4 ULP from one stored value, which is itself inexact; 3 are allowed",
    "testdata/triangular_solve_float32_2_8_8_float32_2_10_8": "the stored values carry their own rounding",
}

OPEN_SIZE_SEEDS: dict[int, str] = dict.fromkeys((1103, 2690), "an expression in it grows too long")
"""Fuzzed programs that get no general build, and are compiled for each size instead."""

MISJUDGED_SEEDS: dict[int, str] = {1958: "JAX 0.11 takes the integer x // x as 1 even where x is 0, which is left open"}
"""Fuzzed programs that `differential` calls wrong, although its judge is no more right. Among ensembles, so is 2997."""

_DRAWS, _NO_RULE = "its stored result is one generator's random numbers", "it is refused: the op has no rule"
ONNX_NODE_TESTS: dict[str, str] = {
    r"affine_grid_3d_align_corners(_expanded)?": "it is refused: the branches of an If differ in rank",
    r"attention_4d_causal_fp16(_expanded)?": "two results are one step of float16 away, just over the tolerance",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the stored result counts the padding that ceil_mode adds, which ONNX Runtime does not either"
    ),
    r"bernoulli.*|training_dropout(_default)?(_mask)?": _DRAWS,
    r"cast_e8m0_FLOAT(16)?_to_FLOAT8E8M0": "it is refused: rounding to a bare exponent is not supported",
    r"dequantizepacked.*|image_decoder.*|melweightmatrix|tfidfvectorizer.*": _NO_RULE,
    r"dft_inverse(_opset19)?": "the stored result has 2e-7 of rounding where the answer is 0",
    r"logsoftmax_small_log_probability.*_expanded.*": "these graphs spell out log(1 + tiny), which is 0 in their type",
    r"not_.d": "it is refused: its opset is 1",
    r"roialign_mode_max": "it is refused: only the mean of the samples is supported",
    r"scan_sum": "it is refused: Scan of opset 8 has a batch",
}
"""By a pattern for the name, less its `test_`."""
