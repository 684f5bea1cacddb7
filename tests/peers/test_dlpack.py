import pytest

import graphcell as gc
from tests.peers.test_pytorch import torch  # noqa: F401

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_memory_is_shared_with_pytorch_in_both_directions(dtype, torch):  # noqa: F811
    theirs = torch.arange(4).to(getattr(torch, dtype))
    ours = gc.from_dlpack(theirs, copy=False)
    back = torch.from_dlpack(ours)
    theirs[0], ours[1], back[2] = 7, 8, 9
    assert (ours.dtype.name, back.dtype) == (dtype, theirs.dtype)
    assert ours.tolist() == theirs.tolist() == back.tolist() == [7, 8, 9, 3]
