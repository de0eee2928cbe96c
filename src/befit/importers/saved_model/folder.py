"""Finding a SavedModel's files, and telling the owner of another kind of TensorFlow file how to export it."""

from pathlib import Path

from befit.errors import Error
from befit.files import PathLike, map_file
from befit.ir import Module

_EXPORT_KERAS = "python -c \"import keras; keras.saving.load_model({path!r}).export('saved_model')\""
_EXPORT_TF1 = (
    'python -c "import tensorflow as tf; m = tf.saved_model.load({path!r}); '
    "tf.saved_model.save(m, 'saved_model', dict(m.signatures))\""
)
_EXPORT_FROZEN = (
    "m = tf.Module(); m.serve = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=''), [])"
    ".prune('INPUT:0', 'OUTPUT:0'); tf.saved_model.save(m, 'saved_model')"
)


def is_saved_model(path: PathLike) -> bool:
    """Whether `import_saved_model` is the importer that can read this path, or can best say why it cannot."""
    path = Path(path)
    # A protocol buffer has no magic number: go by the extension, and by the tag of its first field.
    is_graph = path.suffix.lower() == ".pb" and _start(path)[:1] in (b"\x08", b"\x0a", b"\x12")
    return path.is_dir() or is_graph or path.name.startswith("saved_model.pb") or _is_keras_file(path)


def import_saved_model(path: PathLike) -> Module:
    """`path` is the model's folder, or the `saved_model.pb` in it."""
    # protobuf is slow to load, and no other importer needs it.
    from befit.importers.saved_model.entries import ModelImporter
    from befit.importers.saved_model.protos import parse

    file = _graph_file(Path(path))
    prefix = file.parent / "variables" / "variables"
    try:
        meta_graphs = parse("SavedModel", map_file(file), file).meta_graphs
        if not meta_graphs or not meta_graphs[0].graph_def.node:
            if parse("GraphDef", map_file(file), file).node:
                raise Error(f"is a TensorFlow 1 graph, not a SavedModel; export it with: {_EXPORT_FROZEN}")
            raise Error("holds no model")
        if not meta_graphs[0].object_graph_def.nodes:
            raise Error(f"was saved by TensorFlow 1; export it with: {_EXPORT_TF1.format(path=str(file.parent))}")
        return ModelImporter(meta_graphs[0], prefix).run()
    except Error as error:
        names_its_file = str(file) in str(error) or str(prefix) in str(error)
        raise error if names_its_file else Error(f"{file}: {error}") from None


def _graph_file(path: Path) -> Path:
    if _is_keras_file(path):
        raise Error(
            f"{path}: is a Keras model, not a SavedModel; export it with: {_EXPORT_KERAS.format(path=str(path))}"
        )
    if path.suffix.lower() == ".pbtxt":
        raise Error(f"{path}: is a graph as text; load it in TensorFlow, and export it with tf.saved_model.save")
    if not path.is_dir():
        return path
    if not (path / "saved_model.pb").exists():
        inner = sorted(str(file.parent) for file in path.glob("*/saved_model.pb"))
        raise Error(f"{path}: is a folder with no saved_model.pb" + (f"; did you mean {inner[-1]}?" if inner else ""))
    return path / "saved_model.pb"


def _start(path: Path) -> bytes:
    return bytes(map_file(path)[:4096]) if path.is_file() else b""


def _is_keras_file(path: Path) -> bool:
    """An HDF5 file, or a zip archive that starts with Keras's metadata and configuration."""
    start = _start(path)
    has_config = start.count(b"config.json") > start.count(b"_config.json")  # the latter are PyTorch's
    return start.startswith(b"\x89HDF\r\n\x1a\n") or (start.startswith(b"PK\3\4") and has_config)
