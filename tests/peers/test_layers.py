"""Each layer and loss gives PyTorch's values and gradients, from the same weights."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn
from tests.nn.formulas import WithGradients, assert_close, normal
from tests.peers.layer_table import CASES, DROPOUTS
from tests.peers.test_pytorch import share_weights, torch  # noqa: F401


def leaves(data):
    if isinstance(data, tuple | list):
        return [leaf for item in data for leaf in leaves(item)]
    return [data] if hasattr(data, "shape") else []


def converted(data, convert):
    if isinstance(data, dict):
        return dict(zip(data, converted(tuple(data.values()), convert)))
    if isinstance(data, tuple):
        return tuple(converted(item, convert) for item in data)
    return convert(data) if isinstance(data, np.ndarray) else data


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:.*keeps recompiling")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients_are_those_of_pytorch(case, torch, mode):  # noqa: F811
    ours, theirs = case.ours(), case.theirs(torch)
    weights = []
    if isinstance(theirs, torch.nn.Module):
        share_weights(ours, theirs.train(case.training))
        weights = list(theirs.parameters())
    inputs = converted(case.inputs, lambda x: torch.tensor(x, requires_grad=x.dtype.kind == "f"))
    expected = leaves(theirs(*inputs, **converted(case.named, torch.tensor)))
    seeds = [normal(*result.shape, seed=7) for result in expected]
    varied = [x for x in leaves(inputs) if x.requires_grad] + weights
    total = sum((result * torch.tensor(seed)).sum() for result, seed in zip(expected, seeds))
    slopes = torch.autograd.grad(total, varied) if varied else ()
    tensors, named = converted((case.inputs, case.named), Tensor)

    def weighted(*given):
        results = leaves(ours(*given, **named))
        return [result * seed for result, seed in zip(results, seeds)], results

    positions = tuple(i for i, item in enumerate(tensors) if leaves(item))
    (_, results), gradients = gc.value_and_grad(weighted, positions, ours.trainable_params(), True)(*tensors)

    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted.detach().numpy())
    gradients = [gradient for gradient in leaves(gradients) if gradient.dtype.is_inexact]
    for gradient, slope in zip(gradients, slopes, strict=True):
        assert_close(gradient, slope.numpy().reshape(gradient.shape), 2e-4)


@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_scales_values_and_gradients_by_one_mask(name, mode):
    draws = DROPOUTS[name]
    x, seed = (normal(*[5 if size == 1 else size for size in draws], seed=i) for i in range(2))
    result, (gradient,) = WithGradients(getattr(nn, name)(p=0.25).set_train())(Tensor(x), Tensor(seed))
    kept = result.asnumpy()[tuple(map(slice, draws))] != 0
    assert 0.6 < kept.mean() < 0.9
    assert_close(result, x * kept / 0.75)
    assert_close(gradient, seed * kept / 0.75)


def test_no_layer_or_loss_lacks_a_check():
    classes = {name for name in (*nn.layer.__all__, *nn.loss.__all__) if isinstance(getattr(nn, name), type)}
    without_arithmetic = {"CellDict", "CellList", "LossBase", "SequentialCell"}
    assert classes - without_arithmetic == {case.name for case in CASES} | set(DROPOUTS)
