"""Model files: their bytes, damage to them, and machines that they were not made for."""

import os
import random
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import befit
from befit.files import map_file
from befit.formats.bef.reader import BefFile
from befit.formats.model import storage, writer
from befit.formats.model.layout import Part
from befit.formats.model.reader import ModelFile
from befit.runtime import convention, cpu
from tests.models import assert_layer, floats, layer, layer_weights, run_python, saved

X = floats(4, 48)
FOREIGN = "neoverse-n1" if cpu.architecture() == "x86_64" else "haswell"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return saved(layer(), tmp_path_factory.mktemp("files") / "layer.bef").read_bytes()


@pytest.fixture
def path(whole, tmp_path):
    (tmp_path / "layer.bef").write_bytes(whole)
    return tmp_path / "layer.bef"


@pytest.fixture
def mapped(monkeypatch):
    """Treats every file as a large one."""
    monkeypatch.setattr(storage, "_PRIVATE_COPY_BYTES", 0)


def test_a_model_is_real_bef_with_its_weights_aligned_and_stored_once(whole):
    file = BefFile(whole)
    assert list(file.sections) == list(range(17)) and [function.name for function in file.functions] == ["main"]
    assert file.section_offsets[Part.WEIGHTS] % 64 == 0
    sample = layer_weights()[7, :8].tobytes()
    assert whole.count(sample) == bytes(file.sections[Part.WEIGHTS]).count(sample) == 1


def test_the_same_model_gives_the_same_bytes(path, whole, tmp_path):
    (tmp_path / "layer.jaxexport").write_bytes(layer())
    run_python("import befit, sys; befit.compile(sys.argv[1]).save(sys.argv[2])", tmp_path / "layer.jaxexport", path)
    assert path.read_bytes() == whole
    befit.load(path).save(path)
    assert path.read_bytes() == whole


def test_2000_truncations_and_changed_bytes_are_each_an_error(whole):
    generator, boundaries = random.Random(0), BefFile(whole).section_offsets.values()
    cases = [whole[: offset - step] for offset in boundaries for step in range(4)]
    cases += [whole[: generator.randrange(len(whole))] for _ in range(500)]
    places = [*range(-60, 20), *(generator.randrange(len(whole)) for _ in range(1400))]
    for place in places:
        cases.append(bytearray(whole))
        cases[-1][place] ^= generator.randrange(1, 256)
    assert len(cases) > 2000
    for case in cases:
        with pytest.raises(befit.Error):
            befit.load(case)(X)


def test_weights_are_checked_before_the_first_call_unless_the_caller_declines(whole, monkeypatch):
    damaged = bytearray(whole)
    damaged[BefFile(whole).section_offsets[Part.WEIGHTS]] ^= 1  # the last bit of a mantissa
    program = befit.load(damaged)
    for _ in range(2):
        with pytest.raises(befit.Error, match="damaged: the checksum of its weights"):
            program(X)
    assert_layer(befit.load(damaged, verify=False)(X), X)


def test_weights_of_many_blocks_are_checked_by_several_threads(monkeypatch, tmp_path):
    for module in "writer", "reader":
        monkeypatch.setattr(f"befit.formats.model.{module}.CHECKSUM_BLOCK", 1000)
    data = bytearray(saved(layer(), tmp_path / "blocks.bef").read_bytes())
    assert_layer(befit.load(data, threads=3)(X), X)
    data[(start := BefFile(data).section_offsets[Part.WEIGHTS]) + 4321] ^= 1
    with pytest.raises(befit.Error, match=f"block at byte {start + 4000}"):
        befit.load(data, threads=3)(X)


def test_a_newer_format_says_which_befit_it_needs(monkeypatch, path):
    monkeypatch.setattr(writer, "FORMAT_VERSION", 99)
    monkeypatch.setattr(writer, "FIRST_RELEASE", "7.2.0")
    file = ModelFile(storage.Storage.open(path))
    path.write_bytes(b"".join(writer.model_chunks(file.description, file.program, file.builds, {}, [file.weights])))
    with pytest.raises(befit.Error, match=r"format version 99, which needs befit 7\.2\.0"):
        befit.load(path)


@pytest.mark.parametrize(("contents", "message"), [(None, "No such file"), (b"", "is empty"), (b"hello", "not a BEF")])
def test_a_missing_empty_or_foreign_file_is_named(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "x.bef").write_bytes(contents)
    with pytest.raises(befit.Error, match=rf"x\.bef.*{message}"):
        befit.load(tmp_path / "x.bef")


@pytest.mark.parametrize("killed", [False, True], ids=["disk full", "killed"])
def test_a_save_that_fails_halfway_leaves_the_old_file_whole(path, whole, killed):
    script = f"""if True:
        import befit, resource, signal, sys
        program = befit.load(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            program.save(sys.argv[1])
        except befit.Error as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert done.returncode == -signal.SIGXFSZ if killed else done.stdout.startswith(f"cannot write {path}")
    assert path.read_bytes() == whole
    assert os.listdir(path.parent) == [path.name]


def test_released_pages_leave_the_process_and_come_back(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    (tmp_path / "ones").write_bytes(b"\1" * (32 << 20))
    array = np.frombuffer(map_file(tmp_path / "ones")[64:], np.uint8).reshape(-1, 64)
    total, before = array.sum(), resident()
    storage.release_pages(array.data)
    assert before - resident() > 24 << 20 and array.sum() == total


def test_a_small_file_may_be_overwritten_while_it_is_loaded(path):
    program = befit.load(path)
    path.write_bytes(b"")
    assert_layer(program(X), X)


def test_a_mapped_file_may_be_touched_or_replaced_while_it_is_loaded(path, whole, mapped):
    program = befit.load(path)
    os.utime(path, (1, 1))
    assert_layer(program(X), X)
    saved(layer("2"), path)
    assert_layer(program(X), X)
    program.save(path)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("same_size", [False, True])
def test_a_mapped_file_that_is_overwritten_in_place_is_an_error(path, whole, mapped, same_size):
    os.utime(path, (1, 1))
    program = befit.load(path)
    program(X)
    path.write_bytes(whole[:-100] + bytes(52) + whole[-48:] if same_size else b"")
    for action in lambda: program(X), lambda: program.save(path):
        with pytest.raises(befit.Error, match="overwritten in place"):
            action()


def test_a_file_for_another_architecture_is_compiled_again_once(tmp_path, cache_folder, monkeypatch):
    path = saved(layer(), tmp_path / "foreign.bef", cpu=FOREIGN)
    (build,) = ModelFile(storage.Storage.open(path)).builds
    machine = {"neoverse-n1": 183, "haswell": 62}[FOREIGN]
    assert {code[18] for code in (*build.support, *build.objects)} == {machine} and not any(cache_folder.glob("*.bef"))
    for _ in range(2):
        with pytest.warns(befit.RecompileWarning, match="compiled for .*: compiling it for this machine"):
            assert_layer(befit.load(path)(X), X)
        monkeypatch.delattr("befit.compiler.builds.rebuild", raising=False)


def test_a_file_from_an_older_runtime_is_compiled_again(monkeypatch, tmp_path):
    with monkeypatch.context() as older:
        older.setattr(convention, "ABI", 0)
        path = saved(layer(), tmp_path / "old.bef")
    with pytest.warns(befit.RecompileWarning, match="another version of befit"):
        assert_layer(befit.load(path)(X), X)


@pytest.mark.skipif("avx2" not in cpu.features(), reason="needs a CPU that can run two levels of x86-64")
def test_the_best_of_several_builds_is_taken(tmp_path, monkeypatch):
    path = saved(layer(), tmp_path / "fat.bef", cpu=["x86-64-v2", "haswell", FOREIGN])
    for features, best in (cpu.features(), "haswell"), (cpu.features() - {"fma"}, "x86-64-v2"):
        monkeypatch.setattr(cpu, "features", lambda features=features: features)
        with warnings.catch_warnings(action="error"):
            program = befit.load(path)
        assert [build.key.cpu for build in program._contents.model._builds.values()] == [best]
        assert_layer(program(X), X)
    monkeypatch.setattr(cpu, "features", lambda: frozenset())
    with pytest.warns(befit.RecompileWarning, match="this CPU lacks popcnt"):
        assert np.isfinite(befit.load(path)(X)).all()
