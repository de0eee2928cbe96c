"""The cache of whole models, and of the code that never changes."""

import pytest

import befit
from befit import cache, limits
from befit.compiler import pipeline
from tests.models import assert_layer, floats, layer, layer_weights


@pytest.fixture
def lowerings(monkeypatch):
    done, lower = [], pipeline.lower_to_dispatches
    monkeypatch.setattr("befit.compiler.cache.MOST_WEIGHT_BYTES", 1 << 20)
    monkeypatch.setattr(pipeline, "lower_to_dispatches", lambda *given: done.append(1) or lower(*given))
    return done


def test_a_model_is_compiled_once_and_gives_the_same_file(lowerings, tmp_path):
    for name in "first.bef", "second.bef":
        befit.compile(layer()).save(tmp_path / name)
    assert len(lowerings) == 1 and (tmp_path / "first.bef").read_bytes() == (tmp_path / "second.bef").read_bytes()


def test_saved_models_are_cached_too(lowerings, saved_models):
    assert befit.compile(saved_models / "jax2tf").functions
    lowerings.clear()
    assert befit.compile(saved_models / "jax2tf").functions and not lowerings


def test_other_weights_options_and_versions_never_meet_the_entry(lowerings, monkeypatch):
    weight = layer_weights()[7, :4].tobytes()
    source, edited = layer("b"), layer("b").replace(weight, bytes(len(weight)))
    requests = [{}, {"exact": True}, {"cpu": "x86-64"}, {"shapes": {"b": 2}}, {"shapes": {"b": 3}}]
    for options in requests * 2:
        befit.compile(source, **options)
    befit.compile(edited)
    monkeypatch.setattr(cache, "own_version", lambda: b"another")
    befit.compile(source)
    assert len(lowerings) == len(requests) + 2 + sum("shapes" in each for each in requests)


def test_an_entry_whose_weights_are_damaged_is_replaced(lowerings, cache_folder):
    befit.compile(layer())
    (entry,) = cache_folder.glob("*.bef")
    entry.write_bytes(entry.read_bytes().replace(layer_weights()[7, :4].tobytes(), bytes(16)))
    for _ in range(2):
        assert_layer(befit.compile(layer())(floats(4, 48)), floats(4, 48))
    assert len(lowerings) == 2


@pytest.mark.parametrize("way", ["switched off", "too large"])
def test_what_is_not_cached(way, lowerings, cache_folder, monkeypatch):
    if way == "switched off":
        monkeypatch.setenv("BEFIT_NO_CACHE", "1")
    else:
        monkeypatch.setattr("befit.compiler.cache.MOST_WEIGHT_BYTES", layer_weights().nbytes - 1)
    for _ in range(2):
        befit.compile(layer())
    assert len(lowerings) == 2 and not any(cache_folder.glob("*.bef"))


def test_bytes_are_made_once_unless_they_are_damaged(cache_folder):
    made = iter([b"first", b"second", b"third"])
    assert [cache.cached_bytes("name", made.__next__) for _ in range(2)] == [b"first"] * 2
    (entry,) = cache_folder.iterdir()
    for damaged, expected in (entry.read_bytes()[:-1], b"second"), (b"", b"third"):
        entry.write_bytes(damaged)
        assert cache.cached_bytes("name", made.__next__) == expected


def test_the_bound_holds_after_every_write(cache_folder, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 10_000)
    for number in range(120):
        cache.Entry(".bin", bytes([number])).write([bytes(number * 37 % 400)])
        assert sum(entry.stat().st_size for entry in cache_folder.iterdir()) <= 10_000
    assert len(list(cache_folder.iterdir())) > 30
