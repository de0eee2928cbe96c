"""Files that PyTorch saved, whole and not. Nothing in one may run."""

import io
import json
import pickle
import sys
import zipfile

import pytest

import befit
from tests.importers.pytorch.exporting import torch


class Touches:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.fixture(scope="module")
def archive():
    model, file = torch.nn.Linear(2, 1), io.BytesIO()
    model.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    program = torch.export.export(model, (torch.ones(3, 2),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(program, file)
    return file.getvalue()


@pytest.fixture
def trace(tmp_path):
    """A file that exists only if something ran."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


def edited(archive, ending, edit):
    source, file = zipfile.ZipFile(io.BytesIO(archive)), io.BytesIO()
    assert any(name.endswith(ending) for name in source.namelist())
    with zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(source.read(name)) if name.endswith(ending) else source.read(name))
    return file.getvalue()


def with_field(archive, key, value, ending="models/model.json"):
    def change(entry):
        return entry | {key: value} if key in entry else entry

    return edited(archive, ending, lambda data: json.dumps(json.loads(data, object_hook=change)))


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_checkpoint_is_not_unpickled(tmp_path, trace, as_zip):
    torch.save({"weight": Touches(trace)}, tmp_path / "model.pth", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(befit.Error, match=r"(?s)model\.pth is a pickled checkpoint.*torch\.export\.export"):
        befit.compile(tmp_path / "model.pth")


def test_torchscript_gets_the_same_advice(tmp_path):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(2, 1), torch.ones(2)), tmp_path / "model.pt")
    with pytest.raises(befit.Error, match=r"torch\.export\.export"):
        befit.compile(tmp_path / "model.pt")


def test_example_inputs_and_guards_are_passed_over(archive, trace):
    changed = edited(archive, "sample_inputs/model.pt", lambda _: pickle.dumps(Touches(trace)))
    changed = with_field(changed, "guards_code", [f"open({str(trace)!r}, 'w')"])
    assert befit.compile(changed)(torch.ones(1, 2)).tolist() == [[6]]


def test_a_pickled_weight_is_refused(archive):
    with pytest.raises(befit.Error, match="holds 'weight' as a pickled object"):
        befit.compile(with_field(archive, "use_pickle", True, "weights_config.json"))


@pytest.mark.parametrize("form", ["open({path!r}, 'w')", "Max(\"open({path!r}, 'w')\", 1)", "s0.__class__"])
def test_a_size_is_not_python(archive, trace, form):
    with pytest.raises(befit.Error, match="where a size belongs"):
        befit.compile(with_field(archive, "expr_str", form.format(path=str(trace))))


@pytest.mark.parametrize("target", ["torch.os.getcwd", "torch.load", "_operator.call"])
def test_a_node_is_an_operator(archive, target):
    with pytest.raises(befit.Error, match="not an operator"):
        befit.compile(with_field(archive, "target", target))


def test_a_name_is_not_python(archive, trace):
    code = f"x=open({str(trace)!r}, 'w')"
    assert befit.compile(with_field(archive, "forward_arg_names", [code]))(torch.ones(1, 2)).tolist() == [[6]]
    for key in "name", "parameter_name":
        with pytest.raises(befit.Error, match="where a name belongs"):
            befit.compile(with_field(archive, key, code))


def test_a_damaged_file_is_named(archive, tmp_path):
    weight = archive.index(torch.tensor([1.0, 2.0]).numpy().tobytes())
    damaged = [archive[:size] for size in (100, len(archive) // 2, len(archive) - 1)]
    damaged += [
        archive[:weight] + b"\x01" + archive[weight + 1 :],
        edited(archive, "weight_0", lambda data: data[:4]),
        edited(archive, "models/model.json", lambda data: data[:-9]),
        with_field(archive, "nodes", []),
    ]
    for data in damaged:
        (tmp_path / "model.pt2").write_bytes(data)
        with pytest.raises(befit.Error, match=r"model\.pt2 is damaged"):
            befit.compile(tmp_path / "model.pt2")


def test_without_pytorch_the_error_says_what_to_install(archive, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._export.serde", None)
    with pytest.raises(befit.Error, match=r"befit\[torch\]"):
        befit.compile(archive)
