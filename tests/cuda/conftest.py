import pytest

from befit.runtime.cuda import driver
from tests.cuda.stand_in import installed


@pytest.fixture(autouse=True)
def gpu():
    stand_in = installed()
    stand_in.calls.clear()
    yield stand_in
    stand_in.capability, stand_in.has_device, stand_in.memory_left = (9, 0), True, 1 << 32
    assert driver.absence() is None, "the process must stay usable"
