import numpy as np
import pytest

from graphcell import Parameter, Tensor, nn
from graphcell.train import lr_scheduler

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


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o: [s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01)],
        lambda s, o: [
            s.SequentialLR(o, [s.LinearLR(o, 0.1, 1.0, 3), s.CosineAnnealingLR(o, 4), s.StepLR(o, 2)], [3, 9])
        ],
        lambda s, o: [s.LinearLR(o, 0.1, 1.0, 3), s.CosineAnnealingLR(o, 5, 0.001)],
    ],
    ids=["restarts", "in turn", "together"],
)
def test_combined_schedulers_give_pytorchs_rates(make):
    import torch

    ours, theirs = nn.SGD([Parameter(1.0)], 0.1), torch.optim.SGD([torch.zeros(1)], 0.1)
    schedulers = make(lr_scheduler, ours) + make(torch.optim.lr_scheduler, theirs)
    for _ in range(14):
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"])
        theirs.step()
        for scheduler in schedulers:
            scheduler.step()
