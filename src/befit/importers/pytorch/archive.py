"""Opening a .pt2 file without running anything from it.

`torch.export.load` unpickles example inputs and some weights, evaluates the text of sizes and guards as Python, and
imports the modules that a tree of arguments names. So the archive is opened here, and PyTorch gets only a graph that
has been cleared of all that, with tensors that were read as plain bytes.
"""

import ast
import collections
import importlib
import io
import json
import re
import zipfile
from typing import Any

from befit.errors import Error
from befit.importers.pytorch.structure import Call, keys_in
from befit.ir import Module

HOW_TO_EXPORT = """\
    program = torch.export.export(model.eval(), example_arguments)
    torch.export.save(program, "model.pt2")  # or: befit.compile(program)"""

_LIBRARIES = {"torchvision": "torchvision", "quantized_decomposed": "torch.ao.quantization.fx._decomposed"}
"""PyTorch knows their ops only once these packages are imported."""
_OPERATOR = re.compile(
    r"torch\.ops\.\w+\.\w+(\.\w+)?|torch\._?sym_\w+|math\.\w+"
    r"|_operator\.(add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|lt|le|gt|ge|and_|or_|xor|[lr]shift|getitem)"
)
_SIZE_FUNCTIONS = (
    "Symbol Integer Float Rational Add Mul Pow Max Min Mod Abs floor ceiling Equality Unequality LessThan GreaterThan "
    "StrictLessThan StrictGreaterThan Eq Ne And Or Not Piecewise ExprCondPair FloorDiv ModularIndexing Where PythonMod "
    "CleanDiv CeilToInt FloorToInt CeilDiv LShift RShift PowByNatural FloatPow FloatTrueDiv IntTrueDiv TruncToFloat "
    "TruncToInt RoundToInt RoundDecimal ToFloat Identity IsNonOverlappingAndDenseIndicator"
)
_SIZE_WORD = re.compile(r"[a-z]{1,3}\d+|-?[\d.]+(e[-+]?\d+)?|true|false|oo")
_SIZE_SYNTAX = ast.Expression, ast.Call, ast.keyword, ast.UnaryOp, ast.unaryop, ast.BinOp, ast.operator, ast.Load


def read_archive(data: memoryview, name: str) -> Module:
    try:
        files = _Files(data) if bytes(data[:2]) == b"PK" else None
        if files is None or "data.pkl" in files.names:
            raise Error(
                "is a pickled checkpoint, which befit does not open, since that can run any code. Load it into its "
                f"model in PyTorch, and export that:\n{HOW_TO_EXPORT}"
            )
        program, call = _load(files)
    except Error as error:
        raise Error(f"{name} {error}") from None
    except ImportError as error:
        raise Error(f"{name} needs PyTorch to be compiled ({error}): pip install 'befit[torch]'") from None
    except Exception as error:  # PyTorch raises errors of every kind at a graph that makes no sense
        reason = str(error.__cause__ or error).partition("\n")[0][:300]
        raise Error(f"{name} is damaged, or needs another version of PyTorch: {reason}") from error
    from befit.importers.pytorch.program import read_program

    return read_program(program, call)


class _Files:
    """By their paths inside the archive's one folder."""

    def __init__(self, data: memoryview) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self.names = {name.partition("/")[2]: name for name in self._zip.namelist()}

    def __getitem__(self, name: str) -> bytes:
        if name not in self.names:
            raise Error(f"has no {name}: it is damaged, or must be saved again with a newer PyTorch")
        return self._zip.read(self.names[name])


def _load(files: _Files) -> tuple[Any, Call]:
    from torch._export.serde import schema, serialize
    from torch.utils._pytree import tree_structure, treespec_dumps

    models = [found[1] for name in files.names if (found := re.fullmatch(r"models/(.*)\.json", name))]
    if len(models) != 1:
        raise Error(f"holds {len(models)} exported programs; expected the one that torch.export.save writes")
    text = files[f"models/{models[0]}.json"]
    record = json.loads(text, object_hook=_checked)
    for library, package in _LIBRARIES.items():
        if f'"torch.ops.{library}.'.encode() in text:
            try:
                importlib.import_module(package)
            except ImportError:
                raise Error(f"has ops of {library}, which need the package {package}") from None
    root = record["graph_module"]
    del root["module_call_graph"][1:]
    signature, fields = root["module_call_graph"][0]["signature"], root.get("treespec_namedtuple_fields", {})
    takes, gives = (_tree(json.loads(signature[key])[1], fields) for key in ("in_spec", "out_spec"))
    call = Call(takes, gives, signature.get("forward_arg_names") or [], record.pop("guards_code", []))
    flat = ((0,) * takes.num_leaves, dict[str, int]()), (0,) * gives.num_leaves
    signature["in_spec"], signature["out_spec"] = (treespec_dumps(tree_structure(each)) for each in flat)
    signature["forward_arg_names"] = None
    weights, constants = (_tensors(files, kind, models[0]) for kind in ("weights", "constants"))
    parsed = serialize._dict_to_dataclass(schema.ExportedProgram, record)
    program = serialize.ExportedProgramDeserializer().deserialize(parsed, weights, constants, b"")
    _forget_derived_sizes(program)
    return program, call


def _forget_derived_sizes(program: Any) -> None:
    """PyTorch's loader records a size such as `2*n + 1` as if it were a symbol, and its decomposer then fails."""
    from torch._guards import detect_fake_mode

    if mode := detect_fake_mode([node.meta.get("val") for node in program.graph.nodes]):
        for table in mode.shape_env.var_to_range, mode.shape_env.backed_var_to_val:
            for size in [size for size in table if not size.is_Symbol]:
                del table[size]


def _checked(entry: dict[str, Any]) -> dict[str, Any]:
    """One object of the JSON, unless it holds text that PyTorch would run."""
    if "expr_str" in entry and not all(map(_is_size_syntax, ast.walk(ast.parse(entry["expr_str"], mode="eval")))):
        raise Error(f"has {entry['expr_str'][:60]!r} where a size belongs")
    for target in entry.get("target", "math.floor"), entry.get("as_operator", "math.floor"):
        if not _OPERATOR.fullmatch(target) or ".__" in target.removeprefix("torch.ops.aten."):
            raise Error(f"calls {target[:60]!r}, which is not an operator")
    for key, text in entry.items():  # FX writes names into Python source
        is_name = isinstance(text, str) and key.endswith(("name", "fqn"))
        if is_name and not re.fullmatch(r"\w*" if key == "name" else r"[\w. +:/@-]*", text):
            raise Error(f"has {text[:60]!r} where a name belongs")
    if "target" in entry:
        entry["metadata"] = {key: text for key, text in entry["metadata"].items() if key == "stack_trace"}
    return entry


def _is_size_syntax(node: ast.AST) -> bool:
    match node:
        case ast.Name(word):
            return word in _SIZE_FUNCTIONS.split() or bool(_SIZE_WORD.fullmatch(word))
        case ast.Constant(value):  # SymPy evaluates a string as well
            return not isinstance(value, str | bytes) or bool(_SIZE_WORD.fullmatch(str(value)))
    return isinstance(node, _SIZE_SYNTAX)


def _keys(spec: dict[str, Any]) -> list[Any] | None:
    try:
        context = json.loads(spec["context"]) if isinstance(spec["context"], str) else spec["context"]
    except ValueError:  # a class may write any text
        return None
    return keys_in(context, len(spec["children_spec"]))


def _tree(spec: dict[str, Any], fields: dict[str, Any]) -> Any:
    from torch.utils._pytree import TreeSpec, treespec_leaf

    if spec["type"] is None:
        return treespec_leaf()
    children = [_tree(child, fields) for child in spec["children_spec"]]
    if spec["type"] == "collections.namedtuple" and (known := fields.get(spec["context"])):
        name = re.sub(r"\W", "_", spec["context"].rpartition(".")[2])
        return TreeSpec(collections.namedtuple, collections.namedtuple(name, known["field_names"]), children)
    keys = _keys(spec)
    return TreeSpec(list if spec["type"] == "builtins.list" else tuple if keys is None else dict, keys, children)


def _tensors(files: _Files, kind: str, model: str) -> dict[str, Any]:
    import torch
    from torch._export.serde.serialize import deserialize_scalar_type

    tensors, stored = {}, dict[str, Any]()
    for name, entry in json.loads(files[f"data/{kind}/{model}_{kind}_config.json"])["config"].items():
        if entry["use_pickle"]:
            raise Error(
                f"holds '{name}' as a pickled object, which befit does not open, since that can run any code. "
                "Pass the ExportedProgram itself to befit.compile"
            )
        meta, path = entry["tensor_meta"], entry["path_name"]
        dtype = deserialize_scalar_type(meta["dtype"])
        sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        if 0 in sizes:
            tensor = torch.empty(sizes, dtype=dtype)
        else:
            if path not in stored:  # tied weights share one
                stored[path] = torch.frombuffer(bytearray(files[f"data/{kind}/{path}"]), dtype=torch.uint8)
            tensor = stored[path].view(dtype).as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
    return tensors
