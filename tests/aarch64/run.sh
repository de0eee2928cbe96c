#!/bin/sh
# Runs the native tests on AArch64, under qemu-user. It needs an x86-64 Debian with the package qemu-user, and the
# environment that `./run tests` makes, or PYTHON. Debian's arm64 Python and the wheels for it go into a folder, by
# default .venv-aarch64, and are fetched only once. Nothing is installed elsewhere.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv-tests/bin/python}
root=$(realpath "${1:-.venv-aarch64}")

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt" "$@"
}

if [ ! -x "$root/python" ]; then
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    arm_apt update
    arm_apt install --yes --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    packages="$root/usr/lib/python3/dist-packages" version=$(readlink "$root/usr/bin/python3")
    "$python" -m pip install --quiet --upgrade --no-warn-conflicts --target "$packages" --only-binary :all: \
        --python-version "${version#python}" --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 ".[linalg]" absl-py hypothesis jax mpmath pytest
    rm -r "$packages/befit" # the checkout's is what is tested
    # With -0, Python takes this script for `sys.executable`, so the tests' subprocesses are emulated too.
    cat >"$root/python" <<END
#!/bin/sh
PYTHONHOME='$root/usr' exec qemu-aarch64 -cpu neoverse-n1 -L '$root' -0 "\$0" '$root/usr/bin/python3' "\$@"
END
    chmod +x "$root/python"
fi
export PYTHONPATH="$PWD/src"
unset PYTHONDONTWRITEBYTECODE

# A Schur form is not unique, and the two machines' LAPACKs choose differently. So that case is judged on AArch64.
schur="tests/conformance/test_programs.py::test_agrees_with_xla[native-condensed forms]"

echo "Compiled here, run on AArch64:"
"$python" -m pytest -q -p tests.aarch64.remote --emulated-python "$root/python" --deselect "$schur" \
    -k "not (interpreted or expanded or reference_interpreter or sse- or avx2- or avx512 or x86)" \
    tests/codegen/kernels/test_geometries.py tests/codegen/kernels/test_narrow_products.py tests/codegen/library/test_exports.py \
    tests/compiler/tensor/test_small_tensors.py tests/compiler/tensor/test_tables.py tests/importers/tensorflow/test_rules.py \
    tests/conformance/test_programs.py tests/conformance/test_traps.py tests/fuzz/test_differential.py

# The emulator does some 100 million operations on floats a second, which is too few for the large attention.
echo "Wholly on AArch64:"
"$root/python" -m pytest -q -p no:cacheprovider -k "not (attention or many or inherit)" "$schur" \
    tests/codegen/arithmetic/test_operations.py tests/formats/model/test_old_files.py tests/runtime/test_callers.py \
    tests/runtime/test_calls.py tests/runtime/test_linker.py tests/runtime/test_pool.py tests/api/test_data_sizes.py
