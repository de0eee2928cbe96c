"""Exporting a function, and comparing befit's results with PyTorch's."""

import numpy as np
import pytest

import befit

torch = pytest.importorskip("torch", reason="tests/with_frameworks.sh installs it and runs this test")


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def exported(function, *arguments, sizes=None):
    return torch.export.export(Wrapped(function), arguments, dynamic_shapes=sizes and (tuple(sizes),))


def without_compiler(source, folder):
    """Whatever this runs, it runs with the builds that were saved."""
    befit.compile(source).save(folder / "model.bef")
    return befit.load(folder / "model.bef", compile=False)


def assert_agrees(ours, theirs):
    leaves = torch.utils._pytree.tree_leaves
    for at, (got, wanted) in enumerate(zip(leaves(ours), leaves(theirs), strict=True)):
        if not torch.is_tensor(wanted):
            assert got == wanted, f"result {at}"
            continue
        assert f"torch.{got.dtype}" == str(wanted.dtype), f"result {at}"
        wanted = wanted.detach().resolve_conj()
        if wanted.is_floating_point() or wanted.is_complex():
            tolerance = max(2 * torch.finfo(wanted.dtype).eps, 1e-12 if wanted.dtype is torch.float64 else 2e-5)
            got, wanted = (got.astype(float), wanted.double()) if wanted.is_floating_point() else (got, wanted)
            np.testing.assert_allclose(got, wanted.numpy(), tolerance, tolerance, err_msg=f"result {at}", strict=True)
        else:
            np.testing.assert_array_equal(got, wanted.numpy(), f"result {at}", strict=True)
