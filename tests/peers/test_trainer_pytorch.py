"""The Trainer on PyTorch's DataLoader, and its schedulers against PyTorch's."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import nn
from graphcell.train import lr_scheduler
from graphcell.train.loaders import is_shared_out, share_of
from tests.train.conftest import eager  # noqa: F401
from tests.train.noisy import ending
from tests.train.regression import Regression, assert_weight, batches, descended, samples, trainer_in

pytestmark = pytest.mark.peers


def loader_of(count, **options):
    import torch  # not at the top: these tests are collected where it is not installed

    rows = torch.utils.data.TensorDataset(*map(torch.from_numpy, samples(count)))
    return torch.utils.data.DataLoader(rows, **options)


def test_two_ranks_share_a_data_loader(tmp_path):
    model = Regression()
    trainer_in(tmp_path, accelerator="ddp_cpu", num_processes=2).fit(model, loader_of(17, batch_size=4))
    assert_weight(model, descended(batches(17, size=8)))


@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"batch_size": None}, {"batch_sampler": [[0, 5], [1], [2, 3, 4], [6]]}]
)
def test_shares_hold_each_sample_once(options):
    import torch

    loader = loader_of(7, **options)
    shares = [share_of(loader, rank, 3, keep_batches=False) for rank in range(3)]
    labels = np.concatenate([np.atleast_1d(y) for share in shares for _, y in share])
    assert sorted(labels) == sorted(samples(7)[1])
    assert [len(share) for share in shares] == [len(list(share)) for share in shares]
    assert not is_shared_out(loader)
    assert is_shared_out(loader_of(7, sampler=torch.utils.data.DistributedSampler(range(7), 3, 0)))


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("has_own_generator", [False, True])
def test_a_shuffled_data_loader_resumes_bit_for_bit(tmp_path, has_own_generator):
    import torch

    def loader():
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(1) if has_own_generator else None
        return loader_of(20, batch_size=4, shuffle=True, generator=generator)

    expected = ending(tmp_path / "whole", loader)
    for steps in 5, 7:
        ending(tmp_path / str(steps), loader, max_steps=steps)
        assert ending(tmp_path / str(steps), loader, "last") == expected


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("StepLR", (3, 0.5)),
        ("MultiStepLR", ([2, 5, 5], 0.5)),
        ("ExponentialLR", (0.9,)),
        ("CosineAnnealingLR", (7, 0.01)),
        ("LambdaLR", (lambda step: 1 / (1 + step),)),
        ("LinearLR", (0.2, 0.9, 4)),
        ("ConstantLR", (0.5, 3)),
        ("ReduceLROnPlateau", ("min", 0.5, 1, 0.1, "rel", 1, 0.02)),
    ],
)
def test_schedulers_give_pytorchs_rates(name, arguments):
    import torch

    ours, theirs = nn.SGD([gc.Parameter(gc.Tensor(1.0))], 0.1), torch.optim.SGD([torch.zeros(1)], 0.1)
    pair = (
        getattr(lr_scheduler, name)(ours, *arguments),
        getattr(torch.optim.lr_scheduler, name)(theirs, *arguments),
    )
    for metric in 5, 4.8, 4.7, 3, 3, 3, 3, 3, 3, 3, 3, 3:
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"])
        theirs.step()
        for scheduler in pair:
            scheduler.step(*[metric] * ("Plateau" in name))
