import itertools

import numpy as np
import pytest
from scipy import special

import graphcell as gc
from graphcell import Tensor, nn
from tests.nn.formulas import assert_close, check, normal

LOGITS, TARGETS = normal(4, 3) * 2, normal(4, 3, seed=1)
IDS = np.array([2, 0, 1, 2], np.int32)
SHARES = special.softmax(TARGETS, 1)
WEIGHT = np.array([0.5, 2, 3], np.float32)


def costs(x):
    return -special.log_softmax(x, 1)


def picked(x, ids):
    return np.take_along_axis(costs(x), ids[:, None].astype(int), 1)[:, 0]


def binary(p, y, positive=1):
    return -(positive * y * np.log(p) + (1 - y) * np.log(1 - p))


def smooth_l1(x, y):
    return np.where(abs(x - y) < 1.5, (x - y) ** 2 / 3, abs(x - y) - 0.75)


LOSSES = {
    "MSELoss": (nn.MSELoss, TARGETS, lambda x, y: np.mean((x - y) ** 2)),
    "MSELoss, broadcast": (lambda: nn.MSELoss("sum"), TARGETS[0], lambda x, y: np.sum((x - y) ** 2)),
    "L1Loss": (lambda: nn.L1Loss("none"), TARGETS, lambda x, y: abs(x - y)),
    "SmoothL1Loss": (lambda: nn.SmoothL1Loss(1.5), TARGETS, smooth_l1),
    "BCEWithLogitsLoss": (nn.BCEWithLogitsLoss, SHARES, lambda x, y: binary(special.expit(x), y).mean()),
    "BCEWithLogitsLoss, weights": (
        lambda: nn.BCEWithLogitsLoss("sum", Tensor(WEIGHT), Tensor(WEIGHT + 1)),
        SHARES,
        lambda x, y: np.sum(binary(special.expit(x), y, WEIGHT + 1) * WEIGHT),
    ),
    "softmax, dense": (nn.SoftmaxCrossEntropyWithLogits, SHARES, lambda x, y: (costs(x) * y).sum(1)),
    "softmax, sparse": (lambda: nn.SoftmaxCrossEntropyWithLogits(True), IDS, picked),
    "softmax, uint32": (
        lambda: nn.SoftmaxCrossEntropyWithLogits(True, "mean"),
        IDS.astype(np.uint32),
        lambda x, y: picked(x, y).mean(),
    ),
    "CrossEntropyLoss": (nn.CrossEntropyLoss, IDS.astype(np.uint8), lambda x, y: picked(x, y).mean()),
    "CrossEntropyLoss, ignored": (
        nn.CrossEntropyLoss,
        np.array([2, -100, 1, -100]),
        lambda x, y: picked(x[::2], y[::2]).mean(),
    ),
    "CrossEntropyLoss, weights": (
        lambda: nn.CrossEntropyLoss(Tensor(WEIGHT)),
        IDS,
        lambda x, y: np.average(picked(x, y), weights=WEIGHT[y]),
    ),
    "CrossEntropyLoss, smoothed": (
        lambda: nn.CrossEntropyLoss(reduction="none", label_smoothing=0.3),
        IDS,
        lambda x, y: (costs(x) * (0.7 * np.eye(3)[y] + 0.1)).sum(1),
    ),
    "FocalLoss, one-hot": (
        lambda: nn.FocalLoss(gamma=0.5, reduction="none"),
        SHARES,
        lambda x, y: (1 - special.softmax(x, 1)) ** 0.5 * costs(x) * y,
    ),
    "CrossEntropyLoss, probabilities": (nn.CrossEntropyLoss, SHARES, lambda x, y: (costs(x) * y).sum() / 4),
}


@pytest.mark.parametrize("name", LOSSES)
def test_values_and_gradients_follow_the_formula(name, mode):
    make, labels, formula = LOSSES[name]
    check(make(), formula, LOGITS, labels)
    assert_close(make()(LOGITS, labels), formula(LOGITS, labels))  # NumPy arrays serve too


def test_binary_cross_entropy_is_not_reduced_by_default(mode):
    check(nn.BCELoss(Tensor(WEIGHT)), lambda p, y: binary(p, y) * WEIGHT, special.expit(LOGITS / 2), SHARES)


def test_ctc_sums_the_chances_of_every_alignment(mode):
    def formula(x, targets, steps, counts):
        paths = itertools.product(range(3), repeat=4)
        fitting = [p for p in paths if [label for label, _ in itertools.groupby(p) if label] == [2, 2]]
        return -special.logsumexp([x[range(4), 0, path].sum() for path in fitting])

    loss, x = nn.CTCLoss(reduction="sum"), LOGITS[:, None]
    check(loss, formula, x, np.array([[2, 2, 7]]), np.array([4]), np.array([2]))
    with pytest.raises(IndexError, match="labels below 3"):
        nn.CTCLoss().construct(x, np.array([[2, 2, 7]]), [4], [3])
    assert loss.construct(x, np.array([[2, 2, 2]]), [4], [3]) == np.inf


CLASS_LOSSES = [nn.CrossEntropyLoss(), nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")]


@pytest.mark.parametrize("loss", CLASS_LOSSES, ids=["CrossEntropyLoss", "SoftmaxCrossEntropyWithLogits"])
class TestClassIds:
    def test_extreme_logits_give_a_finite_loss(self, loss, mode):
        logits = Tensor([[1e4, 0.0, -np.inf]])
        assert_close(loss(logits, Tensor([1])), 1e4)
        assert_close(gc.grad(loss)(logits, Tensor([1])), [[1, -1, 0]])

    @pytest.mark.parametrize("label", [-1, 3])
    def test_a_label_that_is_no_class_raises(self, loss, label, mode):
        with pytest.raises(IndexError, match=f"{label} .* 3 classes"):
            loss(Tensor(LOGITS), Tensor([0, 1, label, 2]))

    def test_labels_of_the_wrong_shape_are_named(self, loss, mode):
        with pytest.raises(ValueError, match=r"4, 3.*4, 1"):
            loss(Tensor(LOGITS), Tensor(IDS[:, None]))


def test_a_users_loss_gets_its_reduction_from_the_base(mode):
    class Cubic(nn.LossBase):
        def construct(self, x, y):
            assert self.get_axis(x) == (0, 1)
            return self.get_loss((x - y) ** 3, 2.0)

    check(Cubic("sum"), lambda x, y: 2 * np.sum((x - y) ** 3), LOGITS, TARGETS)
    with pytest.raises(ValueError, match="Cubic: 'reduction'.*'average'"):
        Cubic("average")
