import json
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import pytest

from befit.runtime import linker
from tests.models import COUNTER, ENDLESS, befit_command, exported, floats, layer, saved


def report_of(*arguments):
    status, out, err = befit_command("inspect", *arguments, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)


def entry_of(function, *args, folder):
    (build,) = report_of(saved(exported(function, *args), folder / "model.bef"))["builds"]
    return build["functions"][0]


class Page(HTMLParser):
    def __init__(self, *arguments):
        super().__init__()
        self.tags, self.text = [], ""
        status, out, err = befit_command("inspect", *arguments, "--html", "-")
        assert (status, err) == (0, "")
        self.feed(out)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


@pytest.mark.parametrize("width", [None, "int8", "int4"])
def test_a_product_counts_its_terms_however_they_are_packed(width, tmp_path):
    path = saved(exported(lambda x: x @ floats(128, 64, seed=1), floats(4, 128)), tmp_path / "model.bef", weights=width)
    kernels = report_of(path)["builds"][0]["functions"][0]["kernels"]
    assert [each["work"]["flops"] for each in kernels if "product" in each["work"]["ops"]] == [2 * 4 * 128 * 64]


def test_it_tells_of_signatures_sections_weights_kernels_and_targets(tmp_path):
    path = saved(layer(), tmp_path / "model.bef", cpu=["x86-64", "neoverse-n1"])
    report = report_of(path)
    assert report["functions"] == {"main": "(float32[4, 48]) -> float32[4, 40]"}
    assert report["weights"] == [{"type": "float32[1, 3, 48, 16]", "size": 3 * 48 * 16 * 4}]
    seal = report["sections"][-1]
    assert seal["name"] == "seal" and seal["offset"] + seal["size"] == report["size"] == path.stat().st_size
    assert [build["cpu"] for build in report["builds"]] == ["x86-64", "neoverse-n1"]
    assert sorted(build["runs_here"] for build in report["builds"]) == [False, True]
    (kernel,) = report["builds"][0]["functions"][0]["kernels"]
    assert kernel["work"]["ops"] == ["product", "tanh"]
    assert kernel["work"]["flops"] == 4 * 40 * (2 * 48 + 1)
    assert kernel["work"]["bytes_moved"] == 4 * (4 * 48 + 48 * 40 + 4 * 40)  # without the padding of the last panel

    status, out, _ = befit_command("inspect", path)
    assert status == 0
    for part in "main(float32[4, 48])", "1 tensor, 9 KiB", "cannot run here", "lower bound 0 B", "1 dispatch of 1":
        assert part in out


def test_it_links_and_runs_nothing(tmp_path, monkeypatch):
    path = saved(ENDLESS, tmp_path / "model.bef")
    (tmp_path / "model.mlir").write_bytes(ENDLESS)
    monkeypatch.delattr(linker.Library, "__init__")
    assert report_of(path)["builds"] == report_of(tmp_path / "model.mlir")["builds"] != []


def test_the_graph_follows_data_through_reused_memory_and_into_loops(tmp_path):
    a, b = floats(64, 64), floats(64, 64, seed=1)

    def model(x):
        trunk = jnp.tanh(x @ a)
        joined = jnp.tanh(jnp.tanh(trunk @ b) @ a) @ trunk
        return jax.lax.fori_loop(0, 100, lambda _, y: jnp.tanh(y[::-1] @ b) @ a, joined)

    entry = entry_of(model, floats(64, 64), folder=tmp_path)
    steps = [step for step in entry["routines"][0]["steps"] if step["kind"] != "copy"]
    assert [(step["kind"], step["depth"], step["after"]) for step in steps] == [
        ("dispatch", 0, []),
        ("dispatch", 0, [0]),
        ("dispatch", 0, [1]),
        ("dispatch", 0, [0, 2]),
        ("loop", 0, []),
        ("dispatch", 1, [3]),
        ("dispatch", 1, [5]),
    ]
    assert entry["arena_size"] >= entry["lower_bound"] >= 2 * a.nbytes
    assert steps[0]["weight_bytes"] == a.nbytes and steps[3]["weight_bytes"] == 0

    page = Page(tmp_path / "model.bef")
    assert page.count("rect") == len(entry["routines"][0]["plan"]["buffers"])
    assert page.count("circle") == len(entry["routines"][0]["steps"]) - 1


def test_the_arms_of_a_branch_are_apart_and_both_lead_on(tmp_path):
    def model(choice, x):
        return jax.lax.cond(choice, jnp.sort, jnp.tanh, x @ x) @ x

    steps = entry_of(model, True, floats(64, 64), folder=tmp_path)["routines"][0]["steps"]
    assert [step["name"] for step in steps if step["kind"] == "branch"] == ["1 of 2", "2 of 2"]
    arms = [number for number, step in enumerate(steps) if step["depth"] == 1]
    assert [steps[number]["after"] for number in arms] == [[0], [0]] and steps[-1]["after"] == arms


def test_a_lookup_moves_only_the_rows_that_it_reads(tmp_path):
    table = jnp.asarray(floats(5000, 64))
    entry = entry_of(lambda ids: table[ids], jnp.arange(40), folder=tmp_path)
    assert 2 * 40 * 64 * 4 <= sum(kernel["work"]["bytes_moved"] for kernel in entry["kernels"]) < 3 * 40 * 64 * 4


def test_open_sizes_are_shown_at_the_shapes_asked_for(tmp_path):
    path = saved(layer("b"), tmp_path / "model.bef")

    builds = report_of(path, "--shapes", "b=3", "--shapes", "b=70")["builds"]
    sizes = [build["functions"][0]["signature"].split(",")[0].removeprefix("(float32[") for build in builds]
    assert sizes == ["b", "3", "70"]
    assert "fit none" in befit_command("inspect", path, "--shapes", "z=3")[2]


def test_variables_and_each_function_are_listed(tmp_path):
    report = report_of(saved(COUNTER, tmp_path / "model.bef"))
    assert report["variables"] == {"total": {"type": "int32[2]", "size": 8}}
    assert [entry["name"] for entry in report["builds"][0]["functions"]] == ["add", "read"]


def test_a_plain_program(tmp_path):
    source = "func.func @double(%x: i32) -> i32 {\n %y = tfrt.add.i32 %x, %x\n tfrt.return %y : i32\n}"
    (tmp_path / "double.mlir").write_text(source)
    befit_command("convert", tmp_path / "double.mlir", "-o", path := tmp_path / "double.bef")
    report = report_of(path)
    assert (report["kind"], report["functions"]) == ("program", {"double": "(i32) -> (i32)"})
    assert "tfrt.add.i32" in befit_command("inspect", path)[1] and "tfrt.add.i32" in Page(path).text


def test_a_name_stays_text_on_the_page_and_in_the_terminal(tmp_path):
    source = COUNTER.replace(b'["add"]', rb'["<script>a\22&</pre>\1B[2J"]').replace(b"@total", b'@"<img src=x>"')
    path = saved(source, tmp_path / "<b onclick=x>.bef")
    page = Page(path)
    assert not page.count("script") and not page.count("img")
    assert not any({"src", "href", "onclick"} & attributes.keys() for _, attributes in page.tags)
    assert all(name in page.text for name in ('<script>a"&</pre>', "<img src=x>", "<b onclick=x>.bef"))
    out = befit_command("inspect", path)[1]
    assert "\x1b" not in out and r"\x1b[2J" in out


@pytest.mark.parametrize(("cut", "message"), [(0, "is empty"), (300, ""), (-1, "")])
def test_a_damaged_file_is_refused(tmp_path, cut, message):
    path = saved(layer(), tmp_path / "model.bef")
    path.write_bytes(path.read_bytes()[:cut])
    status, out, err = befit_command("inspect", path, "--html", tmp_path / "page.html")
    assert (status, out) == (1, "") and str(path) in err and message in err
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize("arguments", [("inspect", "--html"), ("bench", "--trace"), ("run", "--random", "-o")])
def test_the_model_is_never_overwritten(tmp_path, arguments):
    path = saved(layer(), tmp_path / "model.bef")
    before = path.read_bytes()
    assert "is the model itself" in befit_command(arguments[0], path, *arguments[1:], path)[2]
    assert path.read_bytes() == before
