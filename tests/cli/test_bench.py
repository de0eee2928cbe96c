import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from befit.api.bench import peaks
from befit.api.bench.scaling import seconds_saved
from befit.api.inspection.units import in_bytes, in_seconds
from tests.models import ENDLESS, befit_command, exported, floats, layer, saved

A, B = floats(64, 96) / 8, floats(96, 64) / 8


def step(_, x):
    hidden = jnp.tanh(x @ A)
    return hidden[::-1] @ B  # the rows meet, so the loop is no ensemble


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    model = exported(lambda x, count: jax.lax.fori_loop(0, count, step, x), floats(32, 64), 7)
    folder = tmp_path_factory.mktemp("bench")
    np.savez(folder / "inputs.npz", **{"args/0": floats(32, 64), "args/1": 7})
    return saved(model, folder / "model.bef"), "-i", folder / "inputs.npz"


@pytest.fixture(autouse=True)
def quick_peaks(monkeypatch):
    monkeypatch.setattr(peaks, "_STREAMED_BYTES", 1 << 20)
    monkeypatch.setattr(peaks, "_FMA_STEPS", 10_000)


def bench(*arguments):
    status, out, err = befit_command("bench", *arguments, "--seconds", 0)
    assert (status, err) == (0, "")
    return json.loads(out) if "--json" in arguments else out


def test_it_times_made_up_inputs_of_the_shapes_asked_for(tmp_path):
    path = saved(layer("b"), tmp_path / "model.bef")
    record = bench(path, "--shapes", "b=5", "--threads", 1, "--json")
    assert (record["function"], record["shapes"], record["threads"]) == ("main", [[5, 48]], 1)
    assert 0 < record["seconds"]["best"] <= record["seconds"]["median"] <= record["seconds"]["worst"]
    assert "at [5, 48]" in bench(path, "--shapes", "b=5")


def test_the_profile_gives_each_dispatch_its_runs_its_rates_and_its_line(looping, cache_folder):
    record = bench(*looping, "--profile", "--json")
    first, second = record["dispatches"]
    assert first["runs"] == second["runs"] == 7
    for dispatch, line in (first, 1), (second, 2):
        assert dispatch["source"].startswith(f"{__file__}:{step.__code__.co_firstlineno + line}:")
    assert second["gflops"] * second["seconds"] * 1e9 == pytest.approx(7 * 2 * 32 * 96 * 64)
    moved = 4 * (32 * 96 + 96 * 64 + 32 * 64)
    assert second["gigabytes_per_second"] * second["seconds"] * 1e9 == pytest.approx(7 * moved)
    assert min(record["peaks"].values()) > 0
    assert not any(cache_folder.glob("*.bef"))  # code that holds this process's addresses must reach no other

    out = bench(*looping, "--profile")
    assert "Peaks here" in out and first["kernel"] in out and first["source"] in out


def test_the_profile_bounds_the_speedup_by_the_tasks_on_offer(tmp_path):
    wide = saved(exported(jnp.sin, floats(1 << 20)), tmp_path / "wide.bef")
    record = bench(wide, "--profile", "--json")
    (dispatch,), bounds = record["dispatches"], record["speedup_bounds"]
    assert dispatch["tasks"] > 1 and 1 < bounds["16"] <= min(16, dispatch["tasks"]) and bounds["16"] <= bounds["64"]
    assert "This is a bound" in bench(wide, "--profile")

    record = bench(saved(exported(jnp.abs, floats(100)), tmp_path / "narrow.bef"), "--profile", "--json")
    assert record["dispatches"][0]["tasks"] == 1 and record["speedup_bounds"] == {"16": 1, "64": 1}


@pytest.mark.parametrize(
    ("count", "grain", "left"), [(64, 1, 1 / 16), (17, 1, 2 / 17), (3, 1, 1 / 3), (100, 30, 0.34), (5, 9, 1)]
)
def test_a_fork_lasts_as_long_as_its_largest_share(count, grain, left):
    assert seconds_saved(np.array([[0, 10**9, count, grain]]), cores=16) == pytest.approx(1 - left)


def test_the_trace_nests_every_dispatch_in_its_call(looping, tmp_path):
    bench(*looping, "--trace", tmp_path / "trace.json")
    call, *events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert call["name"] == "main" and len(events) == 14
    assert all(event["ph"] == "X" and __file__ in event["args"]["source"] for event in events)
    times = [0, *(at for event in events for at in (event["ts"], event["ts"] + event["dur"])), call["dur"]]
    assert all(earlier <= later + 1e-6 for earlier, later in itertools.pairwise(times))


def test_a_function_without_dispatches_has_a_profile(tmp_path):
    (tmp_path / "model.mlir").write_bytes(ENDLESS)
    assert "no dispatch" in bench(tmp_path / "model.mlir", "--profile")


def test_refusals(looping, tmp_path):
    assert befit_command("bench", *looping, "--shapes", "b=1")[0] == 2
    assert "has no function 'other'" in befit_command("bench", looping[0], "-f", "other")[2]
    assert "fit none" in befit_command("bench", looping[0], "--shapes", "b=1")[2]
    (tmp_path / "plain.mlir").write_text("func.func @f() {\n tfrt.return\n}")
    befit_command("convert", tmp_path / "plain.mlir", "-o", tmp_path / "plain.bef")
    assert "times only models" in befit_command("bench", tmp_path / "plain.bef")[2]


def test_quantities_keep_three_digits():
    assert list(map(in_bytes, (0, 999, 1000, 1536, 5 << 30))) == ["0 B", "999 B", "0.977 KiB", "1.5 KiB", "5 GiB"]
    assert list(map(in_seconds, (3e-7, 0.00099996, 12.34, 5000))) == ["300 ns", "1 ms", "12.3 s", "5,000 s"]


def test_a_dispatch_is_charged_only_for_what_it_touches(tmp_path):
    def rows(table, i):
        return jax.lax.dynamic_slice_in_dim(table.reshape(-1, 50), i, 4, allow_negative_indices=False) + 1

    path = saved(exported(rows, floats(100, 4000), 0), tmp_path / "model.bef")
    (dispatch,) = bench(path, "--profile", "--json")["dispatches"]
    assert 2 * 800 <= dispatch["gigabytes_per_second"] * dispatch["seconds"] * 1e9 + 0.5 <= 2 * 800 + 9
    assert dispatch["gflops"] * dispatch["seconds"] * 1e9 == pytest.approx(200)


def test_no_rate_is_shown_as_more_than_its_peak(looping, monkeypatch):
    monkeypatch.setattr(peaks, "measure_peaks", lambda threads: peaks.Peaks(1e-6, 1e-6))
    rows = [line.split() for line in bench(*looping, "--profile").splitlines() if "product_" in line]
    assert [(row[6], row[8]) for row in rows] == [("above", "cached")] * 2


def test_a_lapack_dispatch_is_named_for_its_routine(tmp_path):
    path = saved(exported(jnp.linalg.eigvalsh, floats(40, 40)), tmp_path / "model.bef")
    assert "ssyevd" in [each["kernel"].partition("_")[0] for each in bench(path, "--profile", "--json")["dispatches"]]
