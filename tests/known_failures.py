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
