"""The library as a C programmer meets it: errors, threads, unloading, names and the header."""

import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import befit
from befit.linking.header import _comment
from befit.runtime import cpu
from tests.api.test_data_sizes import COUNTED
from tests.importers.onnx.models import model_of
from tests.linking.programs import PRELUDE, STRICT, built, linked, output_of, run_c
from tests.models import ANY_RANK, COUNTER, ENDLESS, befit_command, exported, floats, layer, saved, symbolic

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = pytest.mark.parametrize("kind", ["so", "o"])


@KINDS
def test_bad_input_gives_a_code_and_a_message(kind, tmp_path):
    body = """
    static float x[96], y[80]; m_model *model = m_open(1); int64_t n = 2, shape[2];
    const void *arguments[] = {x}; void *results[] = {y};
    #define FAILS(call) CHECK((call) == M_INVALID); puts(m_error())
    FAILS(m_main(NULL, 2, x, y)); FAILS(m_main(model, 2, NULL, y)); FAILS(m_main(model, 2, x, NULL));
    FAILS(m_main(model, -1, x, y)); FAILS(m_main(model, 0, x, y)); FAILS(m_main(model, INT64_MAX, x, y));
    FAILS(m_main(model, 2, x, x + 50)); FAILS(m_call(model, "other", &n, arguments, results));
    FAILS(m_call(model, NULL, &n, arguments, results)); FAILS(m_call(model, "main", NULL, arguments, results));
    FAILS(m_call(model, "main", &n, NULL, results)); FAILS(m_shapes(model, "main", &n, NULL));
    CHECK(!m_open(-1)); puts(m_error());
    m_close(NULL); m_cancel(NULL); m_release(NULL);
    CHECK(m_call(model, "main", &n, arguments, results) == M_OK && m_shapes(model, "main", &n, shape) == M_OK);
    CHECK(shape[0] == 2 && shape[1] == 40 && !m_function(1) && !m_function(-1) && !m_signature("other"));
    m_close(model);"""
    wanted = [
        "handle is a null",
        "arg0 is a null",
        "out is a null",
        "is negative",
        "it needs n >= 1",
        "cannot take these",
    ]
    wanted += [
        "out overlaps",
        "no function",
        "no function",
        "sizes is a null",
        "arguments is a null",
        "shapes is a null",
        "from 0 to 256",
    ]
    for line, part in zip(run_c(body, linked(layer("n"), tmp_path, kind)).splitlines(), wanted, strict=True):
        assert part in line


def test_memory_that_cannot_be_had_and_sizes_that_data_spoils(tmp_path):
    body = """
    m_model *model = m_open(1); m_array *steps; float x = 1, same; int32_t n = -3;
    struct rlimit limit = {1 << 30, 1 << 30};
    CHECK(m_main(model, &n, &x, &steps, &same) == M_FAILED && !steps); puts(m_error());
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    n = 2000000000; CHECK(m_main(model, &n, &x, &steps, &same) == M_OUT_OF_MEMORY); puts(m_error());
    n = 3; CHECK(m_main(model, &n, &x, &steps, &same) == M_OK && ((float *)steps->data)[2] == 2);
    limit.rlim_cur = 1 << 20; CHECK(!setrlimit(RLIMIT_AS, &limit) && !m_open(1)); puts(m_error());"""
    first, second, third = run_c(body, linked(COUNTED, tmp_path), ahead="#include <sys/resource.h>").splitlines()
    assert "is negative" in first and "the call needs" in second and "the model needs" in third


def test_a_check_of_the_model_fails_the_call(tmp_path):
    model = model_of("g (int64[2] ids) => (float[2, 4] y) { y = Gather (table, ids) }", table=floats(9, 4))
    body = "int64_t ids[] = {1, 9}; float y[8]; CHECK(m_main(m_open(1), ids, y) == M_FAILED); puts(m_error());"
    assert "out of range" in run_c(body, linked(model, tmp_path))


def test_a_cpu_that_no_build_fits(tmp_path):
    other = "x86-64-v4" if "avx512f" not in cpu.features() else None if "avxvnni" in cpu.features() else "alderlake"
    library = linked(layer(), tmp_path, cpu=other or "host")
    program = built(f"{PRELUDE} int main(void) {{ CHECK(!m_open(1)); puts(m_error()); return 0; }}", library)
    if not other and not shutil.which("qemu-x86_64"):
        pytest.skip("this CPU has every extension, so the test needs qemu-user")
    assert b"this CPU fits no build of main" in output_of(
        *([] if other else ["qemu-x86_64", "-cpu", "Nehalem"]), program
    )


def test_another_thread_cancels_a_call(tmp_path):
    ahead = """static volatile int is_done;
    static void *cancel(void *model) { while (!is_done) { usleep(1000); m_cancel(model);
    } CHECK(!*m_error()); return NULL; }"""
    body = """m_model *model = m_open(1); pthread_t thread; int64_t n = -1, power;
    pthread_create(&thread, NULL, cancel, model);
    CHECK(m_main(model, &n, &power) == M_CANCELLED); is_done = 1; pthread_join(thread, NULL); puts(m_error());
    n = 3; CHECK(m_main(model, &n, &power) == M_OK && power == 125);"""
    assert run_c(body, linked(ENDLESS, tmp_path), ahead=ahead) == "the call was cancelled\n"


@KINDS
def test_eight_threads_with_small_stacks_share_a_handle(kind, tmp_path):
    ahead = """static m_model *model; static c_model *counter; static float x[8][300 * 200], wanted[8][300 * 200];
    static void *work(void *number) {
        intptr_t at = (intptr_t)number; float *y = malloc(sizeof wanted[0]); int32_t one[] = {1, 1}, now[2];
        for (int round = 0; round < 50; round++) {
            CHECK(m_main(model, 300 - at, x[at], y) == M_OK && !memcmp(y, wanted[at], 800 * (300 - at)));
            CHECK(c_add(counter, one, now) == C_OK && c_read(counter, now) == C_OK && now[1] == now[0] + 10);
        }
        return NULL; }"""
    body = """pthread_t threads[8]; pthread_attr_t small; int32_t total[2];
    model = m_open(1); counter = c_open(0);
    for (int at = 0; at < 8; at++) {
        for (int i = 0; i < 300 * 200; i++) x[at][i] = (float)(rand() % 100) / 50;
        CHECK(m_main(model, 300 - at, x[at], wanted[at]) == M_OK); }
    m_close(model); model = m_open(3);
    pthread_attr_init(&small); pthread_attr_setstacksize(&small, 1 << 17);
    for (intptr_t at = 0; at < 8; at++) CHECK(!pthread_create(&threads[at], &small, work, (void *)at));
    for (int at = 0; at < 8; at++) pthread_join(threads[at], NULL);
    CHECK(c_read(counter, total) == C_OK && total[0] == 410 && c_read(c_open(1), total) == C_OK && total[0] == 10);"""
    libraries = linked(layer("n", 200, 200), tmp_path, kind), linked(COUNTER, tmp_path, kind, name="c")
    assert run_c(body, *libraries, ahead=f'#include "c.h"\n{ahead}') == ""


def test_calls_allocate_nothing_and_make_no_system_call(tmp_path):
    """In its strict mode, Linux ends a thread at any system call but `read`, `write` and `exit`."""
    ahead = """#include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    static m_model *model; static long allocations;
    void *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t), *__libc_malloc(size_t);
    void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
    void *calloc(size_t count, size_t size) { allocations++; return __libc_calloc(count, size); }
    int posix_memalign(void **start, size_t to, size_t size) { allocations++;
    return !(*start = __libc_memalign(to, size)); }
    static void *control(void *verdict) {
        static float x[M_MAIN_ARG0_COUNT], y[M_MAIN_OUT_COUNT]; long before = allocations; int status = 0;
        CHECK(before > 0 && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
        for (int round = 0; round < 1000000; round++) status |= m_main(model, x, y);
        *(int *)verdict = !status && allocations == before;
        return (void *)syscall(SYS_exit, 0); }"""
    body = """pthread_t thread; int verdict = 0; model = m_open(1);
    pthread_create(&thread, NULL, control, &verdict); pthread_join(thread, NULL); CHECK(verdict);"""
    assert run_c(body, linked(layer(), tmp_path), ahead=ahead) == ""


UNLOADING = """
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#define FIND(name) *(void **)&name = dlsym(library, "m_" #name)
static long status_of(const char *key) {
    char line[256]; long number = -1; FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file)) if (!strncmp(line, key,
    strlen(key))) sscanf(line + strlen(key), "%ld", &number);
    fclose(file); return number; }
int main(void) {
    static float x[300 * 200], y[300 * 200];
    void *(*open)(int); void (*close)(void *); int (*main)(void *, int64_t, float *, float *);
    const char *(*error)(void);
    for (int round = 0; round < ROUNDS; round++) {
        void *library = dlopen("./libm.so", RTLD_NOW), *model;
        FIND(open); FIND(close); FIND(main); FIND(error);
        if (main(model = open(3), ROWS, x, y) || !main(model, -1, x, y) || !strstr(error(), "negative")) return 1;
        close(model);
        if (dlclose(library)) return 2;
        if (round == ROUNDS / 10 || round == ROUNDS - 1) printf("%zu %ld\\n",
        mallinfo2().uordblks * (round > 0), status_of("VmSize:"));
    }
    return 0; }
"""


def unloading_program(folder, rounds, rows=300):
    linked(layer("n", 200, 200), folder)
    (folder / "main.c").write_text(f"#define ROUNDS {rounds}\n#define ROWS {rows}\n{UNLOADING}")
    subprocess.run(["gcc", "main.c", "-ldl", "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def test_a_thousand_rounds_of_loading_leak_nothing(tmp_path):
    early, late = (list(map(int, line.split())) for line in output_of(unloading_program(tmp_path, 1100)).splitlines())
    assert late[0] - early[0] < 8192 and late[1] - early[1] < 200  # the first `printf` takes a buffer


def test_a_forked_child_calls_and_closes(tmp_path):
    body = """static float x[300 * 200], y[300 * 200]; m_model *model = m_open(3); int status;
    CHECK(m_main(model, 300, x, y) == M_OK);
    if (!fork()) { CHECK(m_main(model, 300, x, y) == M_OK); m_close(model); exit(7); }
    wait(&status); CHECK(WEXITSTATUS(status) == 7); m_close(model);"""
    assert run_c(body, linked(layer("n", 200, 200), tmp_path), ahead="#include <sys/wait.h>") == ""


def test_a_result_may_be_the_argument_that_it_updates(tmp_path):
    model = exported(lambda cache, at: lax.dynamic_update_slice(cache, jnp.ones((1, 8)), (at, 0)), floats(99, 8), 0)
    body = """static float cache[99][8]; int32_t at = 7; m_model *model = m_open(1);
    CHECK(m_main(model, *cache, &at, *cache) == M_OK && cache[7][3] == 1 && cache[8][0] == 0);"""
    assert run_c(body, linked(model, tmp_path)) == "" and "or arg0 itself" in (tmp_path / "m.h").read_text()


def test_names_from_the_model_stay_text(tmp_path):
    keys = [
        "*/ #error x /*",
        "int",
        "a b",
        "a-b",
        "A_B",
        "??/",
        "é\n\\",
        "7",
        "int64_t",
        "model",
        "errno",
        "",
        "x" * 999,
    ]
    given = {key: floats(2, seed=at) for at, key in enumerate(keys)}
    one = exported(lambda given: {key: -x for key, x in given.items()}, given)
    library = linked(dict.fromkeys(["open", "*/ x", "__call__", "main"], one), tmp_path)
    (tmp_path / "both.c").write_text('#include <errno.h>\n#include <stdio.h>\n#include "m.h"\n#include "m.h"\n')
    for compiler, language in ("gcc", ["-std=c99", "-trigraphs"]), ("g++", ["-x", "c++", "-std=c++20"]):
        subprocess.run([compiler, *language, *STRICT, "-fsyntax-only", "both.c"], cwd=tmp_path, check=True)
    loaded = ctypes.CDLL(library)
    loaded.m_function.restype = loaded.m_signature.restype = ctypes.c_char_p
    assert [loaded.m_function(at) for at in range(5)] == [b"open", b"*/ x", b"__call__", b"main", None]
    assert [x["path"] for x in json.loads(loaded.m_signature(b"*/ x"))["arguments"]] == [
        [0, key] for key in sorted(keys)
    ]
    assert all(bad not in _comment(text) for text in ("/*/", "**//", "???/") for bad in ("/*", "*/", "??"))


def test_a_header_of_the_first_release_fits_today_s_library(tmp_path):
    """If this fails, mend befit, never the header."""
    sources = {"layer": layer("n"), "steps": COUNTED, "counter": COUNTER}
    library = linked(sources, tmp_path)
    today = (tmp_path / "m.h").read_text()
    shutil.copy(FIXTURES / "c_interface/m.h", tmp_path)
    body = """m_model *model = m_open(1); m_array *steps; int64_t n = 2, shape[2];
    int32_t count = 3, total[M_COUNTER_READ_OUT_COUNT];
    float x[2 * M_LAYER_ARG0_DIM1] = {0}, y[2 * M_LAYER_OUT_DIM1], half = 0.5, same;
    const void *arguments[] = {x}; void *results[] = {y};
    CHECK(m_layer(model, 2, x, y) == M_OK && m_layer(model, -1, x, y) == M_INVALID && *m_error());
    CHECK(m_steps(model, &count, &half, &steps, &same) == M_OK && steps->rank == 1 && steps->shape[0] == 3);
    CHECK(((float *)steps->data)[2] == 1 && m_counter_read(model, total) == M_OK && total[1] == 20);
    CHECK(m_call(model, m_function(0), &n, arguments, results) == M_OK && m_shapes(model, "layer", &n, shape) == M_OK);
    puts(m_signature("layer")); m_release(steps); m_cancel(model); m_close(model);"""
    array = {"name": "arg0", "path": [0], "dtype": "float32", "shape": ["n", 48], "allocated": False}
    signature = json.loads(run_c(body, library))
    assert signature["sizes"] == ["n"] and array.items() <= signature["arguments"][0].items()

    def declarations(text):
        plain = subprocess.run(
            ["gcc", "-fpreprocessed", "-dD", "-E", "-P", "-"], input=text, capture_output=True, text=True
        )
        return {
            " ".join(each.split())
            for each in plain.stdout.replace(";", "\n").replace(",\n", ",").replace("(\n", "(").splitlines()
        }

    assert len(old := declarations((tmp_path / "m.h").read_text())) > 30
    assert old <= declarations(today)


def test_what_would_need_a_compile_is_refused_by_name(tmp_path):
    sources = {"plain": layer(), "ranks": ANY_RANK, "factor": exported(jnp.linalg.cholesky, symbolic("n, n"))}
    model, output = saved(sources, tmp_path / "m.bef"), tmp_path / "libm.so"
    status, _, errors = befit_command("link", model, "-o", output)
    assert status == 1 and "'ranks' takes an array of any rank" in errors and "'factor' specialises n" in errors
    assert list(tmp_path.iterdir()) == [model]
    assert befit_command("link", model, "-o", output, "-f", "plain")[0] == 0


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["-o", "m.dll"], 2, "must end in .so or .o"),
        (["-o", "libmy-model.so"], 1, "give another with --name"),
        (["-o", "m.o", "-f", "other"], 1, "no function 'other'"),
        (["-o", "m.o", "--architecture", "sparc"], 1, "has builds only for"),
        (["-o", "missing/m.o"], 1, "cannot write"),
    ],
)
def test_bad_commands(options, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, _, errors = befit_command("link", saved(layer(), tmp_path / "m.bef"), *options)
    assert found == status and message in errors


def test_a_file_of_an_earlier_release_links(tmp_path):
    shutil.copy(FIXTURES / "format_1/stateful.bef", tmp_path / "m.bef")
    body = """m_model *model = m_open(1); int32_t calls[2] = {0};
    CHECK(m_calls(model, (void *)calls) == M_OK); printf("%d", *calls);"""
    assert run_c(body, linked(None, tmp_path)) == "3"


def test_the_library_is_small_and_exports_only_its_own_names(tmp_path):
    library = linked(layer(), tmp_path)
    assert library.stat().st_size < 30_000 + np.float32(0).nbytes * 48 * 48
    for path, options in (library, ["-D"]), (linked(layer(), tmp_path, "o"), ["-g"]):
        names = subprocess.run(
            ["nm", "--defined-only", "-j", *options, path], capture_output=True, text=True
        ).stdout.split()
        assert len(names) == 10 and all(name.startswith("m_") for name in names)
    assert befit.load(tmp_path / "m.bef", compile=False)(floats(4, 48)).shape == (4, 40)
