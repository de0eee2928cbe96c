#!/bin/sh
# Runs the tests of befit.jit on the oldest and the newest JAX that src/befit/api/jax/private.py names.
# The newest may need a newer Python: name one in PYTHON.
set -eu
cd "$(dirname "$0")/.."

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
"${PYTHON:-python3}" -m venv "$venv"
for release in $(sed -n 's/^OLDEST, NEWEST = (\(.*\), \(.*\)), (\(.*\), \(.*\))$/\1.\2.0 \3.\4.*/p' src/befit/api/jax/private.py); do
    "$venv/bin/python" -m pip install --quiet --editable . "jax==$release" "jaxlib==$release" equinox hypothesis pytest
    "$venv/bin/python" -m pytest -q tests/api/jax_jit
done
