"""Semantic search with a compiled sentence encoder. This needs only befit and `tokenizers` 1.0 or later.

    befit compile FOLDER/encoder.jaxexport -o FOLDER/encoder.bef
    python examples/semantic_search/search.py FOLDER "how do I keep bread fresh?"

export.py makes the folder.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

import befit

DOCUMENTS = [
    "Store a loaf cut side down in a linen bag, and it stays soft for days.",
    "The night train to Vienna leaves from platform four.",
    "A slow puncture can be found by holding the inner tube under water.",
    "Jupiter's largest moon is bigger than the planet Mercury.",
    "Tomato plants want six hours of sun and deep, regular watering.",
    "Central banks raise interest rates to bring inflation down.",
    "Kittens should have their first vaccination at about nine weeks.",
    "A compiler turns source code into instructions that a processor can run.",
]


class Encoder:
    def __init__(self, folder):
        self.program = befit.load(folder / "encoder.bef")
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        # Each new shape is compiled once and then cached, so lengths are rounded up to a few.
        tokenizer.padding, tokenizer.truncation = Padding(pad_to_multiple_of=32), Truncation(256)
        self.tokenizer = tokenizer.compile()

    def __call__(self, texts):
        """A unit vector for each text."""
        tokens = self.tokenizer.encode_batch(texts)
        return self.program([each.ids for each in tokens], [each.attention_mask for each in tokens])


if __name__ == "__main__":
    folder, query = sys.argv[1:]
    encode = Encoder(Path(folder))
    scores = encode(DOCUMENTS) @ encode([query])[0]
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:.2f}  {DOCUMENTS[index]}")
