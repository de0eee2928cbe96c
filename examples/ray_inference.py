"""Batch inference on a Ray cluster, with one copy of the weights a node. Needs befit's extra `ray`.

`ray.put` moves the program into the node's shared memory, where every worker runs it in place.
"""

import tempfile
from pathlib import Path

import numpy as np
import ray

import befit


@ray.remote
class Worker:
    def __init__(self, program):
        self.program = program

    def infer(self, batch):
        return self.program(batch)


def start_workers(path, count):
    """Ray gives each worker one CPU, so each program gets one thread."""
    shared = ray.put(befit.load(path, threads=1))
    return [Worker.remote(shared) for _ in range(count)]


def infer(workers, batches):
    return ray.get([workers[number % len(workers)].infer.remote(batch) for number, batch in enumerate(batches)])


if __name__ == "__main__":
    ray.init()
    with tempfile.TemporaryDirectory() as folder:
        # With the batch size built in, no worker compiles anything.
        befit.compile(Path(__file__).parent / "quickstart/spirals.jaxexport", shapes={"n": 1000}).save(
            f"{folder}/m.bef"
        )
        workers = start_workers(f"{folder}/m.bef", min(4, int(ray.cluster_resources()["CPU"])))
    batches = np.random.default_rng(0).uniform(-1, 1, (64, 1000, 2)).astype(np.float32)
    arms = np.concatenate([result["arm"] for result in infer(workers, batches)])
    print(f"{len(arms)} points, by arm: {np.bincount(arms)}")
