"""The files and names that the pages of the manual take the reader to have."""

from pathlib import Path

import numpy as np

import befit
from tests.docs.pages import ROOT
from tests.importers.onnx.models import model_of
from tests.models import floats, layer, saved

_PROGRAMS = {
    "double.mlir": (ROOT / "docs/bef.md").read_text().split("```mlir\n")[1].split("```")[0],
    "long.mlir": """
func.func @simulate(%steps: i32) -> i32 {
  %end = tfrt.repeat.i32 %steps, %steps : i32 {
    %next = tfrt.add.i32 %steps, %steps
    tfrt.return %next : i32
  }
  tfrt.return %end : i32
}""",
    "scale.mlir": """
func.func @main(%x: f64) -> f64 {
  %y = "my.scale"(%x) {factor = 2.0} : (f64) -> f64
  tfrt.return %y : f64
}""",
}

_TANGENT = """module {
  func.func @main(%x: tensor<f32>) -> tensor<f32> {
    %y = stablehlo.tan %x : tensor<f32>
    return %y : tensor<f32>
  }
}"""


def provide(page, saved_models):
    """Writes the files to the working folder, and returns the names."""
    Path("examples").symlink_to(ROOT / "examples")
    Path("model.jaxexport").write_bytes(layer())
    match page.name:
        case "bef.md":
            for name, text in _PROGRAMS.items():
                Path(name).write_text(text)
                befit.write(befit.read(name), Path(name).with_suffix(".bef"))
            Path("x.mlir").symlink_to("double.mlir")
        case "bytecode.md" | "mlir-text.md":
            Path("f.mlir").write_text(_TANGENT)
            for name in "model.mlir", "model.mlirbc":
                befit.write(befit.read("model.jaxexport"), name)
        case "commands.md":
            Path("any_batch.jaxexport").write_bytes(layer("b"))
            np.savez("inputs.npz", **{"args/0": floats(4, 48)})
        case "deploying.md":
            Path("main.c").write_text(page.read_text().split("```c\n")[1].split("```")[0])
        case "jax.md":
            Path("train.py").write_text("import jax\n\njax.jit(lambda x: x + 1)(1)")
        case "file-format.md":
            saved(layer(), "model.bef")
        case "onnx.md":
            model = model_of("g (float[n, 40] x) => (float[n, 30] y) { y = MatMul (x, w) }", w=floats(40, 30))
            Path("model.onnx").write_bytes(model.SerializeToString())
        case "tensorflow.md":
            Path("saved_model").symlink_to(saved_models / "jax2tf")
            befit.write(befit.read("model.jaxexport"), "model.mlir")
            return {"batch": floats(2, 3)}
    return {}
