import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora():
    if "BEFIT_CORPORA" not in os.environ:
        pytest.skip("needs the reference corpora: set BEFIT_CORPORA to their folder")
    return Path(os.environ["BEFIT_CORPORA"]).resolve()
