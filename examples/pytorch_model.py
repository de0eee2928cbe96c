"""Export a PyTorch model through torch-mlir, compile it, and compare the two. Needs torch and torch-mlir."""

import io

import numpy as np
import torch
from torch import nn
from torch_mlir import fx

import befit


def stablehlo_of(model: nn.Module, *examples: torch.Tensor) -> bytes:
    module, file = fx.export_and_import(model.eval(), *examples, output_type="stablehlo"), io.BytesIO()
    module.operation.write_bytecode(file)
    return file.getvalue()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(4096, 10),
    )
    images = torch.randn(4, 3, 32, 32)

    logits = befit.compile(stablehlo_of(model, images))(images.numpy())

    np.testing.assert_allclose(logits, model(images).detach().numpy(), atol=1e-5)
    print("befit agrees with PyTorch on logits of shape", logits.shape)
