import pytest

from tests.fuzz.differential import verdict
from tests.known_failures import MISJUDGED_SEEDS


@pytest.mark.parametrize("seed", range(120))
def test_random_program_agrees_with_xla(seed):
    assert verdict(seed) != "befit is wrong"


@pytest.mark.parametrize("seed", MISJUDGED_SEEDS)
def test_the_reference_clears_a_misjudged_program(seed):
    assert verdict(seed, crashes=2) != "befit is wrong"  # after two crashes of JAX, the reference judges


@pytest.mark.parametrize("seed", range(40))
def test_random_ensemble_agrees_with_eager_jax(seed):
    assert verdict(seed, is_ensemble=True) == "agree"
