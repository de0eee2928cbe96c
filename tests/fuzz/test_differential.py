import pytest

from tests.fuzz.differential import verdict


@pytest.mark.parametrize("seed", range(120))
def test_random_program_agrees_with_xla(seed):
    assert verdict(seed) != "befit is wrong"
