"""Speech to text with Whisper, from the model's name. Needs torch, transformers and scipy.

python examples/transcribe.py speech.wav [--model openai/whisper-tiny] [--language en]

The encoder and the decoder are exported as they come, and the greedy search between them is plain NumPy.
"""

import argparse

import numpy as np
import torch
import transformers
from scipy import signal
from scipy.io import wavfile

import befit


class NextToken(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.decoder, self.head = model.get_decoder(), model.get_output_embeddings()

    def forward(self, tokens, audio):
        return self.head(self.decoder(tokens, encoder_hidden_states=audio, use_cache=False).last_hidden_state[:, -1])


def samples_of(path, rate):
    """One channel, from -1 to 1."""
    own_rate, samples = wavfile.read(path)
    samples = samples.reshape(len(samples), -1).mean(1)
    samples -= samples.mean()
    return signal.resample_poly(samples / max(np.abs(samples).max(), 1e-9), rate, own_rate)


def transcribe(path, name, language):
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
    config, extractor, tokenizer = model.config, processor.feature_extractor, processor.tokenizer
    tokenizer.set_prefix_tokens(language=language, task="transcribe")

    features = torch.zeros(1, config.num_mel_bins, extractor.nb_max_frames)
    encode = befit.compile(torch.export.export(model.get_encoder(), (features,)))
    examples = torch.tensor([tokenizer.prefix_tokens]), torch.zeros(1, config.max_source_positions, config.d_model)
    decode = befit.compile(
        torch.export.export(NextToken(model), examples, dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}, None])
    )

    samples = samples_of(path, extractor.sampling_rate)
    for start in range(0, len(samples), extractor.n_samples):  # Whisper hears 30 seconds at a time
        piece = extractor(samples[start : start + extractor.n_samples], sampling_rate=extractor.sampling_rate)
        audio, tokens = encode(np.asarray(piece["input_features"]))["last_hidden_state"], list(tokenizer.prefix_tokens)
        while tokens[-1] != tokenizer.eos_token_id and len(tokens) < config.max_target_positions:
            tokens.append(int(decode(np.array([tokens]), audio).argmax()))
        yield tokenizer.decode(tokens, skip_special_tokens=True).strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    options = parser.parse_args()
    for text in transcribe(options.wav, options.model, options.language):
        print(text)
