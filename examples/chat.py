"""Chat with a language model from Hugging Face, from its name.

python examples/chat.py "Why is the sky blue?" [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--weights int8]

The first run needs torch, and compiles the model to one file. Later runs need only befit, and transformers with jinja2
for the tokenizer. The attention's cache is the file's variables, which each call updates in place.
"""

import argparse
from pathlib import Path

import numpy as np
import transformers

import befit

CONTEXT = 2048


def export(name, context=CONTEXT):
    """Two functions: `read` takes any number of new tokens, and `step` one. Both give the scores of the next token.

    Both also take the tokens that came before. Only their count is used: it says how much of the cache is filled.
    """
    import torch

    def attend(layer, query, key, value, mask, scaling, past, sliding_window=None, softcap=None, **_):
        (_, heads, steps, width), end = query.shape, past + query.shape[2]
        layer.keys[:, past:end], layer.values[:, past:end] = key[0].half(), value[0].half()
        keys, values = layer.keys[:, :end].float(), layer.values[:, :end].float()
        scores = (query * scaling).reshape(len(keys), -1, width) @ keys.transpose(1, 2)  # heads may share their keys
        scores = (torch.tanh(scores / softcap) * softcap if softcap else scores).reshape(heads, steps, end)
        age = torch.arange(past, end)[:, None] - torch.arange(end)
        weights = scores.masked_fill((age < 0) | (age >= (sliding_window or context)), -torch.inf).softmax(-1)
        return (weights.reshape(len(keys), -1, end) @ values).reshape(1, heads, steps, width).transpose(1, 2), None

    class NextToken(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model
            for layer in (each for each in model.modules() if hasattr(each, "k_proj")):
                shape = layer.k_proj.out_features // layer.head_dim, context, layer.head_dim
                for buffer in "keys", "values":
                    layer.register_buffer(buffer, torch.zeros(shape, dtype=torch.float16))

        def forward(self, before, new):
            past = before.shape[0]
            positions = torch.arange(past, past + new.shape[0])[None]
            return self.model(new[None], position_ids=positions, use_cache=False, logits_to_keep=1, past=past).logits[
                0, 0
            ]

    transformers.AttentionInterface.register("cached", attend)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="cached")
    module, any_length = NextToken(model).eval(), {0: torch.export.Dim.AUTO}
    return {
        function: torch.export.export(
            module, (torch.arange(5), torch.arange(count)), dynamic_shapes=[any_length, sizes]
        )
        for function, count, sizes in (("read", 3, any_length), ("step", 1, None))
    }


def answer(program, name, question, most_tokens):
    """Prints it as it comes."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    messages, printer = [{"role": "user", "content": question}], transformers.TextStreamer(tokenizer)
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    scores = program["read"](np.int64([]), np.int64(tokens))
    for _ in range(min(most_tokens, CONTEXT - len(tokens))):
        if (token := int(scores.argmax())) == tokenizer.eos_token_id:
            break
        printer.put(np.int64([token]))
        scores = program["step"](np.int64(tokens), np.int64([token]))
        tokens.append(token)
    printer.end()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="int8", choices=["bfloat16", "int8", "int4"])
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    options = parser.parse_args()
    file = Path(f"{options.model.replace('/', '--')}.{options.weights}.bef")
    if not file.exists():
        befit.compile(export(options.model), weights=options.weights).save(file)
    answer(befit.load(file), options.model, options.question, options.tokens)
