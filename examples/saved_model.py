"""Save a stateful TensorFlow module, compile it, and call it. Only the first step needs TensorFlow."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import befit


class Scorer(tf.Module):
    def __init__(self):
        self.weights = tf.Variable([[1.0, -1.0], [0.5, 2.0], [0.0, 1.0]])
        self.rows_seen = tf.Variable(0)

    @tf.function
    def serve(self, batch, *, temperature):
        self.rows_seen.assign_add(tf.shape(batch["x"])[0])
        return {"scores": tf.nn.softmax(batch["x"] @ self.weights / temperature), "rows_seen": self.rows_seen}


with tempfile.TemporaryDirectory() as folder:
    scorer = Scorer()
    scorer.serve.get_concrete_function({"x": tf.TensorSpec([None, 3])}, temperature=tf.TensorSpec([]))
    tf.saved_model.save(scorer, Path(folder, "scorer"))

    befit.compile(Path(folder, "scorer")).save(Path(folder, "scorer.bef"))

    program = befit.load(Path(folder, "scorer.bef"))
    print(program.functions)
    for rows in 2, 5:
        result = program({"x": np.ones((rows, 3), np.float32)}, temperature=2.0)
        print(result["scores"][0], result["rows_seen"])
