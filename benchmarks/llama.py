"""Generating text with narrow weights, beside llama.cpp: tokens a second, file size and perplexity.

    python benchmarks/llama.py FOLDER [--text BOOK.txt] [--threads N] [--model NAME]

Both engines' files are made in FOLDER from the same checkpoint, unless they are there. befit's is that of
`examples/chat.py`. llama.cpp's is quantised by its own code, and holds no tokenizer either. It runs with and
without flash attention, and the faster counts. Needs torch, transformers,
gguf, and llama-cpp-python built for this machine.
"""

import argparse
import ctypes
import os
import sys
import time
from pathlib import Path

import gguf
import llama_cpp as cpp
import numpy as np
import torch
import transformers
from scipy.special import log_softmax

import befit

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import chat

PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
CONTEXTS, PROMPT, STEPS, ROUNDS, PASSAGES = (64, 1024), 512, 24, 3, 4


def write_gguf(model, path):
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(chat.CONTEXT)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        array = weight.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and not halves
            array = array.reshape(-1, 2, config.head_dim // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array)
    for write in writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close:
        write()


def quantise(source, target, kind):
    settings = cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        sys.exit(f"llama.cpp cannot quantise {source}")


def llama_engine(path, threads, vocabulary, has_flash_attention):
    """Each engine is a function from the count of tokens kept and the new ones to the next token's scores."""
    settings = cpp.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = chat.CONTEXT, threads, threads
    settings.flash_attn_type = int(has_flash_attention)
    context = cpp.llama_init_from_model(
        cpp.llama_model_load_from_file(bytes(path), cpp.llama_model_default_params()), settings
    )

    def run(past, new):
        cpp.llama_memory_seq_rm(cpp.llama_get_memory(context), 0, past, -1)
        tokens = (cpp.llama_token * len(new))(*new)
        if cpp.llama_decode(context, cpp.llama_batch_get_one(tokens, len(new))):
            sys.exit("llama.cpp has failed")
        return np.ctypeslib.as_array(cpp.llama_get_logits_ith(context, -1), (vocabulary,))

    return run


def befit_engine(path, threads):
    program, before = befit.load(path, threads=threads, compile=False), np.zeros(chat.CONTEXT, np.int64)
    return lambda past, new: program["step" if len(new) == 1 else "read"](before[:past], np.int64(new))


def rates(engine, tokens):
    """Of reading a prompt, and of generating after each context."""
    time.sleep(0.1)  # until the other engine's threads have stopped spinning
    start = time.perf_counter()
    engine(0, tokens[:PROMPT])
    found = [PROMPT / (time.perf_counter() - start)]
    for context in CONTEXTS:
        engine(0, tokens[:context])
        start = time.perf_counter()
        for at in range(context, context + STEPS):
            engine(at, tokens[at : at + 1])
        found.append(STEPS / (time.perf_counter() - start))
    return found


def quality(scores, passages, full):
    """The perplexity, and the mean Kullback-Leibler divergence from the float model."""
    losses, divergences = [], []
    for passage, wanted in zip(passages, full):
        found = log_softmax(scores(passage), -1)
        losses += list(-found[np.arange(len(found)), passage[1:]])
        divergences += list((np.exp(wanted) * (wanted - found)).sum(-1))
    return f"perplexity {np.exp(np.mean(losses)):.3f}, divergence {abs(np.mean(divergences)):.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path, help="for the perplexity")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", nargs="+", default=list(PEERS), choices=PEERS)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    cpp.llama_log_set(silence := cpp.llama_log_callback(lambda *_: None), None)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    if not (wide := options.folder / "float.gguf").exists():
        write_gguf(model, wide)
    if options.text:
        text = transformers.AutoTokenizer.from_pretrained(options.model)(options.text.read_text("utf-8-sig")).input_ids
        passages = [text[at : at + PROMPT] for at in np.linspace(0, len(text), PASSAGES + 2, dtype=int)[1:-1]]
        full = [log_softmax(model(torch.tensor([x[:-1]])).logits[0].detach().numpy(), -1) for x in passages]
        print("float32:", quality(lambda passage: full[passages.index(passage)], passages, full))
    tokens = np.random.default_rng(0).integers(0, model.config.vocab_size, chat.CONTEXT).tolist()
    for width in options.weights:
        files = options.folder / f"{width}.bef", options.folder / f"{PEERS[width]}.gguf"
        if not files[0].exists():
            befit.compile(chat.export(options.model), weights=width).save(files[0])
        if not files[1].exists():
            quantise(wide, files[1], PEERS[width])
        peers = [llama_engine(files[1], options.threads, model.config.vocab_size, flash) for flash in (True, False)]
        engines = befit_engine(files[0], options.threads), *peers
        ours, *others = np.max([[rates(engine, tokens) for engine in engines] for _ in range(ROUNDS)], axis=0)
        theirs = np.max(others, axis=0)
        sizes = [file.stat().st_size / 1e6 for file in files]
        print(f"{width} against {PEERS[width]}: {sizes[0]:.1f} MB against {sizes[1]:.1f}")
        for label, a, b in zip(["prompt", *(f"after {context}" for context in CONTEXTS)], ours, theirs):
            print(f"  {label:10} {a:7.1f} tokens a second against {b:7.1f}: lead {a / b:.2f}", flush=True)
        for label, engine in zip(("befit", "llama.cpp"), engines) if options.text else ():

            def one_by_one(passage, engine=engine):
                return np.array([engine(at, [token]).copy() for at, token in enumerate(passage[:-1])])

            print(f"  {label:10} {quality(one_by_one, passages, full)}", flush=True)
    return silence  # llama.cpp keeps its address


if __name__ == "__main__":
    main()
