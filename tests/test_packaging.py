"""The sdist, and the wheel made from it. tests/installation.sh installs both, which needs a package index."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from befit.api.compiler import _NEEDED
from tests.models import run_python
from tests.support.archives import unpack

ROOT = Path(__file__).parents[1]


def built(kind, project, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder / kind]
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    (archive,) = (folder / kind).iterdir()
    if kind == "wheel":
        shutil.unpack_archive(archive, folder / "site", "zip")
        return folder / "site"
    unpack(archive, folder)
    return folder / archive.name.removesuffix(".tar.gz")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return built("sdist", ROOT, tmp_path_factory.mktemp("sdist"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return built("wheel", sdist, tmp_path_factory.mktemp("wheel"))


def test_the_sdist_has_the_manual_and_the_tests_and_nothing_that_lay_around(sdist):
    folders = {"benchmarks", "docs", "examples", "src", "tests", "tools"}
    files = {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml", "run"}
    assert {path.name for path in sdist.iterdir()} == folders | files


def test_the_advice_to_install_the_compiler_names_the_releases_that_befit_takes():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert _NEEDED["llvmlite"].strip("'") in dependencies


def test_the_wheel_has_every_file_of_the_package(wheel):
    assert (
        {Path("py.typed"), Path("api/inspection/page.css")} < files_in(wheel / "befit") == files_in(ROOT / "src/befit")
    )


def test_the_wheel_compiles_and_runs_with_no_framework_and_no_other_program(wheel, tmp_path, monkeypatch):
    script = """
        import runpy, sys
        sys.modules.update(dict.fromkeys(["jax", "jaxlib", "tensorflow", "torch", "scipy", "iree"]))
        runpy.run_path(sys.argv[1], run_name="__main__")
        print(sys.modules["befit"].__file__)
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(wheel))
    lines = run_python(script, ROOT / "examples/quickstart.py").splitlines()
    assert [line.split("arm ")[1][0] for line in lines[1:4]] == ["0", "1", "2"]
    assert lines[-1] == str(wheel / "befit/__init__.py")
