import random

from befit.formats.model.contents import Contents


def test_runs_are_found_by_their_bytes_however_they_are_cut():
    generator, contents, places = random.Random(0), Contents(), {}
    for place in range(500):
        run = bytearray(generator.choice([0, 1, 1024, 1025, 3000]))
        if run:
            run[generator.choice([0, len(run) // 2, -1])] = generator.randrange(3)
        cut = generator.randint(0, len(run))
        chunks = [run[:cut], memoryview(run)[cut:]]
        assert contents.find(chunks) == places.get(bytes(run))
        if places.setdefault(bytes(run), place) == place:
            contents.add(chunks, place)
    assert 20 < len(places) < 100
