"""Models from torch-mlir, and PyTorch's tensors as arguments."""

import ml_dtypes
import numpy as np
import pytest

import befit
from befit.runtime.conversion import dense_array
from befit.runtime.trees import Leaf
from tests.models import assert_layer, floats, layer


@pytest.mark.parametrize("name", ["attention.mlir", "attention.mlirbc", "cnn.mlir", "cnn.mlirbc"])
def test_a_model_from_torch_mlir_gives_what_pytorch_gave(corpora, name):
    path = corpora / "torch" / name
    with np.load(path.with_suffix(".npz")) as stored:
        result = befit.compile(path)(stored["args/0"])
        np.testing.assert_allclose(result, stored["results/"], rtol=1e-5, atol=1e-6, strict=True)


def test_open_sizes_in_the_shape_dialect_are_refused_with_advice():
    model = b"""
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %shape = "shape.shape_of"(%x) : (tensor<?xf32>) -> tensor<1xindex>
      return %x : tensor<?xf32>
    }"""
    with pytest.raises(befit.Error, match="shape-legalize-to-stablehlo"):
        befit.compile(model)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="tests/with_frameworks.sh installs it and runs this test")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.bool, np.complex64])
def test_a_tensor_is_not_copied(torch, dtype):
    dtype = np.dtype(dtype)
    tensor = torch.ones(3, 5, dtype=getattr(torch, dtype.name))
    tensor.requires_grad_(tensor.is_floating_point())
    array = dense_array(tensor, Leaf(dtype, (3, 5)))
    assert array.ctypes.data == tensor.data_ptr() and array.dtype == dtype and (array == 1).all()


def test_a_tensor_may_have_strides_or_another_dtype_but_must_be_on_the_cpu(torch):
    program, x = befit.compile(layer()), floats(4, 48)
    for tensor in torch.tensor(x), torch.tensor(x.T.copy()).T, torch.tensor(x).double():
        assert_layer(program(tensor), x)
    with pytest.raises(befit.Error, match=r"args\[0\].*meta"):
        program(torch.empty(4, 48, device="meta"))
