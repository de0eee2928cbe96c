"""Speak a sentence with a Piper voice, compiled from its ONNX file.

    python examples/speak.py "Hello from befit." hello.wav

Needs the packages onnx and huggingface_hub, and the program espeak-ng, which turns text into phonemes.
"""

import argparse
import json
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import befit


def files_of(voice):
    language, speaker, quality = voice.split("-")
    name = f"{language.partition('_')[0]}/{language}/{speaker}/{quality}/{voice}.onnx"
    return [hf_hub_download("rhasspy/piper-voices", each) for each in (name, f"{name}.json")]


def phonemes_of(text, language):
    try:
        command = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", language]
        clauses = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    except FileNotFoundError:
        sys.exit("install espeak-ng, or give the sentence in IPA with --phonemes")
    return ", ".join(line.strip() for line in clauses.splitlines() if line.strip()) + "."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("output")
    parser.add_argument("--voice", default="en_US-ljspeech-medium")
    parser.add_argument("--phonemes", action="store_true", help="the text is in IPA already")
    options = parser.parse_args()
    model, settings = files_of(options.voice)
    settings = json.loads(Path(settings).read_bytes())

    # The voice wants a start, an end, and a pause after every symbol.
    phonemes = options.text if options.phonemes else phonemes_of(options.text, settings["espeak"]["voice"])
    table, rate = settings["phoneme_id_map"], settings["audio"]["sample_rate"]
    ids = [number for symbol in f"^{phonemes}" if symbol in table for number in table[symbol] + table["_"]] + table["$"]
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    speak = befit.compile(model)  # slow the first time, and then cached
    samples = speak(input=[ids], input_lengths=[len(ids)], scales=scales)["output"].ravel()
    with wave.open(options.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes())
    print(f"{options.output}: {len(samples) / rate:.1f} s")


if __name__ == "__main__":
    main()
