#!/bin/sh
# Runs the pages, examples and tests that need TensorFlow, PyTorch or the benchmarks' peers. These take several GB,
# and llama.cpp is built from its source.
# With BEFIT_BENCHMARKS=1, every benchmark that the docs name runs in full as well.
set -eu
cd "$(dirname "$0")/.."

venv=${1:-.venv-frameworks}
[ -d "$venv" ] || "${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --editable ".[test,bench]" tensorflow tf-keras torch torch-mlir \
    "transformers>=5" timm onnxscript gguf llama-cpp-python
"$venv/bin/python" -m pytest -q -rs tests/docs tests/api/test_pytorch.py tests/importers/pytorch tests/test_examples.py
