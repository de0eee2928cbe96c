"""Export a PyTorch model for any batch size, compile it, and compare the two. Needs torch."""

import numpy as np
import torch
from torch import nn

import befit

if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(4096, 10),
    ).eval()
    exported = torch.export.export(model, (torch.randn(2, 3, 32, 32),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    program = befit.compile(exported)

    images = torch.randn(4, 3, 32, 32)
    logits = program(images.numpy())

    np.testing.assert_allclose(logits, model(images).detach().numpy(), atol=1e-5)
    print("befit agrees with PyTorch on logits of shape", logits.shape)
