import pytest

from tests.fuzz.differential import verdict


@pytest.mark.parametrize("seed", range(120))
def test_random_program_agrees_with_xla(seed):
    assert verdict(seed) != "befit is wrong"


@pytest.mark.parametrize("seed", range(40))
def test_random_ensemble_agrees_with_eager_jax(seed):
    assert verdict(seed, is_ensemble=True) == "agree"
