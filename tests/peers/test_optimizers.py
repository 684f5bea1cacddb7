import numpy as np
import pytest

from graphcell import Parameter, Tensor, nn

pytestmark = pytest.mark.peers

PAIRS = {
    "AdamW": (nn.AdamW, {}),
    "Adamax": (nn.AdaMax, {"weight_decay": 0.1}),
    "Adadelta": (nn.Adadelta, {"weight_decay": 0.1, "rho": 0.8}),
    "Adam": (
        lambda p, rate, amsgrad, betas: nn.Adam(p, rate, *betas, use_amsgrad=amsgrad),
        {"amsgrad": True, "betas": (0.9, 0.5)},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_ten_steps_follow_pytorch(name):
    import torch

    make, settings = PAIRS[name]
    start, *gradients = np.random.default_rng(0).normal(size=(11, 3, 4)).astype(np.float32)
    ours, theirs = Parameter(start, name="w"), torch.tensor(start)
    optimizer, peer = make([ours], 0.1, **settings), getattr(torch.optim, name)([theirs], 0.1, **settings)
    for gradient in gradients:
        optimizer((Tensor(gradient),))
        theirs.grad = torch.tensor(gradient)
        peer.step()
    np.testing.assert_allclose(ours.asnumpy() - start, theirs.numpy() - start, rtol=1e-3, atol=1e-6)
