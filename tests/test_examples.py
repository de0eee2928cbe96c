"""The scripts in examples/, run as a user runs them."""

import os
import runpy
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import befit
from tests.models import befit_command, floats, layer, saved

EXAMPLES = Path(__file__).parents[1] / "examples"

WITHOUT_FRAMEWORKS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "tensorflow", "torch", "scipy", "onnxruntime"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def printed(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_quickstart_draws_its_spirals():
    lines = printed(EXAMPLES / "quickstart.py")
    assert lines[0] == "main (float32[n, 2]) -> {'arm': int32[n], 'confidence': float32[n]}"
    assert [line.split("arm ")[1][0] for line in lines[1:4]] == ["0", "1", "2"]
    assert set("".join(lines[4:])) == set("#+ ")


def test_a_voice_speaks(tmp_path):
    try:
        runpy.run_path(EXAMPLES / "speak.py")["files_of"]("en_US-ljspeech-medium")
    except Exception as error:  # the hub's client passes on the errors of several libraries
        pytest.skip(f"cannot download the voice: {error!r}")
    printed(EXAMPLES / "speak.py", "--phonemes", "həlˈoʊ wˈɜːld.", tmp_path / "hello.wav")  # noqa: RUF001
    with wave.open(str(tmp_path / "hello.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert 0.4 < len(samples) / file.getframerate() < 2.5 and samples.std() > 500


def test_the_bundled_model_is_what_its_script_makes(tmp_path):
    printed(EXAMPLES / "quickstart/export.py", tmp_path / "again.jaxexport")
    points, arms = runpy.run_path(EXAMPLES / "quickstart/export.py")["spirals"](500, np.random.default_rng(1))
    bundled = befit.compile(EXAMPLES / "quickstart/spirals.jaxexport")(points)
    assert np.mean(bundled["arm"] == arms) > 0.95
    assert np.mean(bundled["arm"] == befit.compile(tmp_path / "again.jaxexport")(points)["arm"]) > 0.97


def test_the_simulation_keeps_its_energy_and_its_orbits():
    lines = [line.split() for line in printed(EXAMPLES / "simulation.py")]
    distances, drifts = ([float(words[column]) for words in lines] for column in (4, -1))
    assert len(set(distances)) == 5 and np.allclose(distances, 5.2, atol=0.03)
    assert np.abs(drifts).max() < 1e-6


@pytest.mark.parametrize(
    ("script", "package", "last_words"),
    [("saved_model.py", "tensorflow", "] 7"), ("pytorch_model.py", "torch_mlir", "of shape (4, 10)")],
)
def test_an_example_that_needs_a_heavy_framework(script, package, last_words):
    pytest.importorskip(package, reason="tests/with_frameworks.sh installs it and runs this test")
    assert printed(EXAMPLES / script)[-1].endswith(last_words)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """The folder that the search reads, and the graph that the model's conversion to ONNX gave."""
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("tokenizers", minversion="1")
    try:
        published = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        for name in "config.json", "model.safetensors", "tokenizer.json":
            hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
    except Exception as error:  # the hub's client passes on the errors of several libraries
        pytest.skip(f"cannot download all-MiniLM-L6-v2: {error!r}")
    folder = tmp_path_factory.mktemp("encoder")
    with pytest.MonkeyPatch.context() as downloaded:
        downloaded.setenv("HF_HUB_OFFLINE", "1")
        downloaded.setenv("HF_HUB_CACHE", hub.constants.HF_HUB_CACHE)
        printed(EXAMPLES / "semantic_search/export.py", folder)
    assert befit_command("compile", folder / "encoder.jaxexport", "-o", folder / "encoder.bef") == (0, "", "")
    return folder, published


def test_semantic_search_gives_the_originals_embeddings_and_needs_no_framework(encoder):
    import onnxruntime

    folder, published = encoder
    script = EXAMPLES / "semantic_search/search.py"
    best = printed("-c", WITHOUT_FRAMEWORKS, script, folder, "how do I keep bread fresh?")[0]
    assert "Store a loaf" in best

    example, session = runpy.run_path(script), onnxruntime.InferenceSession(published)
    encode = example["Encoder"](folder)
    for texts in example["DOCUMENTS"], ["", "Größe, 大きさ?", " ".join(example["DOCUMENTS"] * 3)]:
        tokens = encode.tokenizer.encode_batch(texts)
        ids, mask = np.int64([each.ids for each in tokens]), np.int64([each.attention_mask for each in tokens])
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        means = (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(encode(texts), means / np.linalg.norm(means, axis=1, keepdims=True), atol=2e-6)


@pytest.fixture
def private_ray(tmp_path, monkeypatch):
    """Settings under which `ray.init()` starts a cluster of its own and speaks to no other host.

    Left alone, Ray looks for its route to a public address, and asks the clouds' metadata services where it runs
    unless it finds a cluster configuration.
    """
    pytest.importorskip("ray")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", os.fspath(tmp_path))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on the loopback


ON_RAY = """
import runpy, sys, numpy as np, ray
example = runpy.run_path(sys.argv[1], run_name="__main__")

def mapping_of_weights(worker):
    address = np.frombuffer(worker.program._contents.model.file.weights, np.uint8).ctypes.data
    for line in open("/proc/self/maps"):
        span, permissions, offset, _, inode, *_ = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return permissions[-1], inode, address - start + int(offset, 16)

workers = example["start_workers"](sys.argv[2], 2)
np.save(sys.argv[3], example["infer"](workers, np.load(sys.argv[3])))
for worker in workers:
    print(*ray.get(worker.__ray_call__.remote(mapping_of_weights)))
"""


def test_the_workers_of_a_ray_node_share_one_copy_of_the_weights(private_ray, tmp_path):
    model, batches = saved(layer("4", 1024, 1024), tmp_path / "model.bef"), floats(6, 4, 1024)
    np.save(tmp_path / "batches.npy", batches)
    counts, first, second = printed("-c", ON_RAY, EXAMPLES / "ray_inference.py", model, tmp_path / "batches.npy")[-3:]

    points = np.random.default_rng(0).uniform(-1, 1, (64_000, 2))
    arms = befit.compile(EXAMPLES / "quickstart/spirals.jaxexport")(points)["arm"]
    assert counts.startswith("64000 points, by arm: [")
    np.testing.assert_allclose(list(map(int, counts.partition("[")[2][:-1].split())), np.bincount(arms), atol=2)
    np.testing.assert_array_equal(np.load(tmp_path / "batches.npy"), list(map(befit.load(model), batches)))
    assert first == second and first.startswith("s ")  # the same bytes of the same shared file


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_controller_swings_the_pendulum_up(tmp_path):
    source, python = Path(__file__).parents[1] / "examples/controller", f"-DPYTHON={sys.executable}"
    for command in ["cmake", "-S", source, "-B", ".", python], ["cmake", "--build", "."], ["./pendulum", "400"]:
        printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    heights = [float(line.split("height")[1].partition(",")[0]) for line in printed.splitlines()]
    assert heights[0] < 0.5 and heights[-1] > 0.99
