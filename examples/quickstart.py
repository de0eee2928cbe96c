"""Compile a model, save it, load it and run it. This needs only befit.

The model is a small JAX network that has learnt three spiral arms. quickstart/export.py made it.
"""

import tempfile
from pathlib import Path

import numpy as np

import befit

with tempfile.TemporaryDirectory() as folder:
    befit.compile(Path(__file__).parent / "quickstart/spirals.jaxexport").save(f"{folder}/spirals.bef")
    program = befit.load(f"{folder}/spirals.bef")

print("main", program.functions["main"])

points = np.float32([[0.1, 0.6], [-0.6, -0.2], [0.5, -0.4]])
result = program(points)
for point, arm, confidence in zip(points, result["arm"], result["confidence"]):
    print(f"{point} is on arm {arm}, with confidence {confidence:.2f}")

# The same program takes any number of points.
grid = np.stack(np.meshgrid(np.linspace(-1, 1, 48), np.linspace(1, -1, 20)), axis=-1)
arms = program(grid.reshape(-1, 2))["arm"].reshape(grid.shape[:2])
print("\n".join("".join("#+ "[arm] for arm in row) for row in arms))
