"""Export the sentence encoder all-MiniLM-L6-v2, a BERT, with open batch size and length.

    pip install jax absl-py huggingface_hub safetensors
    python examples/semantic_search/export.py FOLDER

The folder gets encoder.jaxexport and tokenizer.json. The weights are those of sentence-transformers, under Apache 2.0.
"""

import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


def encoder(weights, config):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalised(x, name):
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + config["layer_norm_eps"])
        return centred * scale * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def attention(x, mask, name):
        split = (*x.shape[:2], config["num_attention_heads"], -1)
        query, key, value = (linear(x, f"{name}.{part}").reshape(split) for part in ("query", "key", "value"))
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * query.shape[-1] ** -0.5
        shares = jax.nn.softmax(jnp.where(mask[:, None, None, :] > 0, scores, -1e9))
        return jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape)

    def layer(x, mask, name):
        attended = linear(attention(x, mask, f"{name}.attention.self"), f"{name}.attention.output.dense")
        x = normalised(x + attended, f"{name}.attention.output")
        hidden = jax.nn.gelu(linear(x, f"{name}.intermediate.dense"), approximate=False)
        return normalised(x + linear(hidden, f"{name}.output.dense"), f"{name}.output")

    def embed(ids, mask):
        words, places, kinds = (
            jnp.asarray(weights[f"embeddings.{table}_embeddings.weight"])
            for table in ("word", "position", "token_type")
        )
        x = normalised(words[ids] + places[: ids.shape[1]] + kinds[0], "embeddings")
        for number in range(config["num_hidden_layers"]):
            x = layer(x, mask, f"encoder.layer.{number}")
        total = (x * mask[..., None]).sum(axis=1)
        return total / jnp.linalg.norm(total, axis=-1, keepdims=True)

    return embed


def export(folder):
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    embed = encoder(load_file(hf_hub_download(REPOSITORY, "model.safetensors")), config)
    shape = jax.export.symbolic_shape("batch, length", constraints=[f"length <= {config['max_position_embeddings']}"])
    tokens = jax.ShapeDtypeStruct(shape, np.int32)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "encoder.jaxexport").write_bytes(jax.export.export(jax.jit(embed))(tokens, tokens).serialize())
    shutil.copyfile(hf_hub_download(REPOSITORY, "tokenizer.json"), folder / "tokenizer.json")


if __name__ == "__main__":
    export(Path(sys.argv[1]))
