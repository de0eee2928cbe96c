"""The ops of torchvision, and its transforms of images in bytes."""

import numpy as np
import pytest

import befit
from tests.importers.pytorch.exporting import assert_agrees, exported, torch, without_compiler
from tests.models import run_python

ops = pytest.importorskip("torchvision.ops", reason="tests/with_frameworks.sh installs it and runs this test")
OPEN = torch.export.Dim.DYNAMIC


def boxes(count):
    corners = torch.rand(count, 2) * 8
    return torch.cat([corners, corners + torch.rand(count, 2) * 9], 1)


def head(image, regions, scores):
    kept = regions[ops.nms(regions, scores, 0.3)]
    return kept, ops.roi_align(image, [kept], (3, 2), 0.5, 2, aligned=True), ops.roi_align(image, [regions], 2)


def test_a_detectors_head_in_one_build(tmp_path):
    torch.manual_seed(0)
    calls = [(torch.randn(1, 3, h, 9), boxes(count), torch.randn(count)) for h, count in ((8, 30), (11, 4))]
    calls[1][2][0] = -torch.inf
    program = without_compiler(exported(head, *calls[0], sizes=[{2: OPEN}, {0: OPEN}, {0: OPEN}]), tmp_path)
    for arguments in calls:
        assert_agrees(program(*arguments), head(*arguments))


@pytest.mark.parametrize("has_mask", [False, True])
def test_a_deformable_convolution(has_mask):
    torch.manual_seed(0)
    layer = ops.DeformConv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
    arguments = (torch.randn(2, 4, 7, 8), torch.randn(2, 24, 4, 6), torch.rand(2, 12, 4, 6))[: 2 + has_mask]
    assert_agrees(befit.compile(torch.export.export(layer, arguments))(*arguments), layer(*arguments))


def test_torchvision_is_imported_for_a_file_that_needs_it(tmp_path):
    arguments = boxes(9), torch.rand(9)
    torch.export.save(exported(lambda *given: ops.nms(*given, 0.3), *arguments), tmp_path / "model.pt2")
    run_python(f"import befit; befit.compile({str(tmp_path / 'model.pt2')!r}).save({str(tmp_path / 'model.bef')!r})")
    assert_agrees(befit.load(tmp_path / "model.bef")(*arguments), ops.nms(*arguments, 0.3))


@pytest.mark.parametrize("smooths", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resized_bytes_are_nearly_always_the_same(mode, smooths):
    def resized(x):
        return [torch.nn.functional.interpolate(x, size, mode=mode, antialias=smooths) for size in ((17, 23), (80, 71))]

    torch.manual_seed(0)
    x = torch.randint(256, (1, 3, 40, 50), dtype=torch.uint8)
    for got, wanted in zip(befit.compile(exported(resized, x))(x), resized(x), strict=True):
        steps = abs(got.astype(int) - wanted.numpy())
        assert got.dtype == np.uint8 and steps.max() <= 2 and np.mean(steps > 0) < 0.03
