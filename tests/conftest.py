import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.archives import unpack

CORPORA = Path(os.environ.get("BEFIT_CORPORA", "no corpora")).resolve()  # now, since tests change the directory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class _Corpora:
    def __truediv__(self, name):
        part = Path(name).parts[0]
        if not (CORPORA / part).is_dir():
            pytest.skip(f"needs '{part}' in the folder that BEFIT_CORPORA names: see docs/testing.md")
        return CORPORA / name


@pytest.fixture(scope="session")
def corpora():
    return _Corpora()


@pytest.fixture(scope="session")
def saved_models(tmp_path_factory):
    """A folder of small SavedModels with TensorFlow's results, which `fixtures/tensorflow/make.py` wrote."""
    folder = tmp_path_factory.mktemp("saved_models")
    unpack(Path(__file__).parent / "fixtures/tensorflow/models.tar.xz", folder)
    return folder


@pytest.fixture(scope="session", autouse=True)
def fresh_compiles(tmp_path_factory):
    """A test that compiles a model twice means it. And what fixtures of a wider scope cache stays out of the home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("befit.compiler.cache.MOST_WEIGHT_BYTES", -1)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has a build cache of its own, never the user's."""
    home = tmp_path_factory.getbasetemp() / "caches" / os.urandom(8).hex()
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "befit"


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_interrupts():
    """A job in the background inherits a SIGINT that is ignored, and the tests of Ctrl-C would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
