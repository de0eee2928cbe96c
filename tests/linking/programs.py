"""Linking a model, and running C programs against it."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

import befit
from befit.formats.model.reader import ModelFile
from befit.formats.model.storage import Storage
from befit.linking.interface import functions_of
from befit.runtime import lapack
from befit.runtime.binding import bind
from befit.runtime.sizes import OpenSizes, open_shapes
from befit.runtime.trees import values_in
from tests.models import befit_command

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
PRELUDE = """
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "m.h"
#define CHECK(x) do { if (!(x)) { printf("line %d: %s: %s\\n", __LINE__, #x, m_error()); exit(1); } } while (0)
"""


class Tools(NamedTuple):
    compiler: tuple = ("gcc",)
    emulator: tuple = ()


GCC = Tools()


def linked(source, folder, kind="so", name="m", **options):
    model = Path(folder, f"{name}.bef")
    if not model.exists():
        befit.compile(source, **options).save(model)
    library = Path(folder, f"lib{name}.so" if kind == "so" else f"{name}.o")
    status, _, errors = befit_command("link", model, "-o", library)
    assert status == 0, errors
    return library


def built(text, *libraries, tools=GCC):
    folder = Path(libraries[0]).parent
    (folder / "main.c").write_text(text.strip() + "\n")
    paths = [f"-Wl,-rpath,{folder}", f"-Wl,-rpath-link,{folder}", "-Wl,--fatal-warnings"]
    command = [
        *tools.compiler,
        "-std=c99",
        "-O1",
        *STRICT,
        "main.c",
        *libraries,
        *paths,
        "-lm",
        "-lpthread",
        "-o",
        "main",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return folder / "main"


def output_of(*command):
    done = subprocess.run(command, cwd=Path(command[-1]).parent, capture_output=True, timeout=1200)
    assert done.returncode == 0, (done.returncode, done.stdout[-500:], done.stderr[-3000:])
    return done.stdout


def run_c(body, *libraries, ahead=""):
    return output_of(built(f"{PRELUDE}{ahead}\nint main(void) {{\n{body}\nreturn 0; }}\n", *libraries)).decode()


def scipy_as_lapack(folder):
    """The library that Python calls, under the system's names. Another LAPACK would give other last bits."""
    (openblas,) = (Path(scipy.__file__).parent.parent / "scipy.libs").glob("libscipy_openblas*.so")
    jumps = "".join(
        f".globl {name}_\n.type {name}_, @function\n{name}_: jmp scipy_{name}_@PLT\n" for name in lapack.SLOTS
    )
    Path(folder, "jumps.s").write_text(f'{jumps}.section .note.GNU-stack,""\n')
    for name in "liblapack.so.3", "libblas.so.3":
        command = ["gcc", "-shared", "jumps.s", openblas, f"-Wl,-soname,{name},-rpath,{openblas.parent}", "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    return ["-Wl,--no-as-needed", Path(folder, "liblapack.so.3"), Path(folder, "libblas.so.3")]


def bytes_from_c(library, calls, *others, tools=GCC):
    """Makes the calls in turn through the typed functions. Each is a name, its arrays, its sizes and its results."""
    file, lines = ModelFile(Storage.open(library.parent / "m.bef")), []
    functions = {each.name: each for each in functions_of(file, file.builds, ())}
    for number, (name, arrays, sizes, results) in enumerate(calls):
        function, given = functions[name], [str(sizes[size]) for size in functions[name].sizes]
        for at, array in enumerate(arrays):
            np.asarray(array).tofile(library.parent / f"in{number}_{at}")
            given.append(f'filled("in{number}_{at}", {np.asarray(array).nbytes})')
        lines.append("{")
        for at, (x, wanted) in enumerate(zip(function.results, results, strict=True)):
            lines.append(f"m_array *r{at};" if x.is_allocated else f"void *r{at} = malloc({wanted.nbytes});")
            given.append(f"{'&' * x.is_allocated}r{at}")
        lines.append(f"CHECK(m_{function.c_name}({', '.join(['model', *given])}) == M_OK);")
        for at, (x, wanted) in enumerate(zip(function.results, results)):
            if x.is_allocated:
                lines += [f"CHECK(r{at}->shape[{axis}] == {size});" for axis, size in enumerate(wanted.shape)]
            lines.append(f"fwrite(r{at}{'->data' * x.is_allocated}, 1, {wanted.nbytes}, stdout);")
            lines += [f"m_release(r{at});"] * x.is_allocated
        lines.append("}")
    text = f"""{PRELUDE}
    void *filled(const char *name, size_t size) {{
        void *data = malloc(size + 1); FILE *file = fopen(name, "rb");
        CHECK(file && fread(data, 1, size, file) == size); fclose(file); return data; }}
    int main(void) {{ m_model *model = m_open(0); CHECK(model); {" ".join(lines)} m_close(model); return 0; }}
    """
    return output_of(*tools.emulator, built(text, library, *others, tools=tools))


def results_of(program, calls, call):
    """Adds the sizes and the results to calls that are a name and its arguments. Also gives all the results' bytes."""
    whole = []
    for name, *arguments in calls:
        signature = program[name].signature
        arrays = bind(signature, *arguments)
        sizes = OpenSizes(signature, open_shapes(signature)).values([x.shape for x in arrays])
        whole.append(
            (name, arrays, sizes, [np.asarray(x) for x in values_in(signature.result, call(name, *arguments))])
        )
    return whole, b"".join(x.tobytes() for *_, results in whole for x in results)


def assert_same_bits(source, calls, folder, *others, kinds=("so", "o"), tools=(GCC,), **options):
    libraries = [linked(source, folder, kind, **options) for kind in kinds]
    program = befit.load(Path(folder, "m.bef"), compile=False)
    whole, wanted = results_of(program, calls, lambda name, *given: program[name](*given))
    assert wanted
    for library in libraries:
        for each in tools:
            assert bytes_from_c(library, whole, *others, tools=each) == wanted, (library.name, each)
