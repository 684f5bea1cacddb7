import numpy as np
import pytest

from graphcell import Tensor, ops
from graphcell.dataset.vision import Inter, Resize

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("size", [(5, 7), (32, 90)])
@pytest.mark.parametrize("way", ["nearest", "bilinear", "bicubic"])
def test_resizing_agrees_with_pytorch_without_antialiasing(way, size):
    import torch

    image = np.random.default_rng(0).integers(0, 256, (13, 23, 3), np.uint8)
    planes = torch.tensor(image).permute(2, 0, 1)[None].double()
    expected = torch.nn.functional.interpolate(planes, size, mode=way)[0].permute(1, 2, 0).numpy()
    np.testing.assert_allclose(Resize(size, Inter[way.upper()])(image / 1), expected, atol=1e-6)
    np.testing.assert_allclose(Resize(size, Inter[way.upper()])(image), expected.clip(0, 255), atol=0.501)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_a_scale_factor_that_rounds_to_a_whole_ratio_resizes_as_in_pytorch(mode):
    import torch

    x = np.random.default_rng(0).random((1, 1, 5, 7), np.float32)
    for factors in [(0.6, 1.1), (2.1, 2.05)]:
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=factors, mode=mode)
        found = ops.interpolate(Tensor(x), scale_factor=factors, mode=mode)
        np.testing.assert_allclose(found.asnumpy(), expected.numpy(), atol=1e-5)
