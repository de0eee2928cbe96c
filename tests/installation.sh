#!/bin/sh
# Installs the last commit in every way that a user may, and then compiles and runs a model with neither a framework nor a
# C compiler. It needs a package index. PYTHON picks the interpreter.
set -eu
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export XDG_CACHE_HOME="$work/cache"

git clone --quiet "$repository" clone
(cd clone && ./run example >../expected)
clone/.venv/bin/python -m pip install --quiet build
clone/.venv/bin/python -m build --outdir dist clone >/dev/null # the wheel is made from the sdist
cp -r clone/examples .

for source in dist/*.whl dist/*.tar.gz "git+file://$repository" ./clone; do
    rm -rf venv cache
    "${PYTHON:-python3}" -m venv venv
    venv/bin/python -m pip install --quiet "$source"
    (
        PATH="$work/venv/bin"
        befit compile examples/quickstart/spirals.jaxexport -o spirals.bef
        befit run spirals.bef --random -o results.npz
        befit inspect spirals.bef --shapes n=8 --html page.html
        python examples/quickstart.py >printed
    )
    cmp expected printed
    echo "ok $source"
done

"${PYTHON:-python3}" -m venv small
small/bin/python -m pip install --quiet --no-deps ./clone numpy ml_dtypes
small/bin/python -c 'import befit; print("ok", befit.load("spirals.bef").functions)'
