import pytest

from befit.runtime.cuda import driver
from tests.cuda.drivers import IS_REAL, installed


@pytest.fixture(autouse=True)
def gpu():
    installed().calls.clear()
    yield installed()
    assert driver.absence() is None, "the process must stay usable"


@pytest.fixture
def stand_in(gpu):
    """For a test that sets up a fault, or looks into the device's memory."""
    if IS_REAL:
        pytest.skip("needs the stand-in for the driver")
    yield gpu
    gpu.capability, gpu.has_device, gpu.memory_left = (9, 0), True, 1 << 32
