import pickle

import numpy as np
import pytest
from sklearn import metrics as reference

from graphcell import Tensor
from graphcell.nn import metrics

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.dirichlet(np.ones(7), 50), RNG.integers(0, 7, 50).astype(np.uint32)
GUESSES, ONE_HOT = SCORES.argmax(axis=1), np.eye(7)[LABELS]
MARKS, TRUE_MARKS = RNG.integers(0, 2, (2, 50, 3))
PER_CLASS = {"y_true": LABELS, "y_pred": GUESSES, "average": None, "zero_division": 0}


def in_two_processes(metric, *arrays):
    """Feeds uneven batches to two copies, and merges them with a third that saw nothing."""
    other, idle = (pickle.loads(pickle.dumps(metric)) for _ in range(2))
    for owner, part in (metric, slice(0, 7)), (metric, slice(7, 30)), (other, slice(30, None)):
        owner.update(*(Tensor(array[part]) for array in arrays))
    metric.merge(other), metric.merge(idle)
    return metric


@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None].astype(float), ONE_HOT], ids=["ids", "column", "hot"]
)
def test_metrics_of_classes_agree_with_scikit_learn(labels):
    for metric, expected in [
        (metrics.Accuracy(), reference.accuracy_score(LABELS, GUESSES)),
        (metrics.Top1CategoricalAccuracy(), reference.accuracy_score(LABELS, GUESSES)),
        (metrics.Top5CategoricalAccuracy(), reference.top_k_accuracy_score(LABELS, SCORES, k=5)),
        (metrics.Precision(), reference.precision_score(**PER_CLASS)),
        (metrics.Recall(), reference.recall_score(**PER_CLASS)),
        (metrics.F1(), reference.f1_score(**PER_CLASS)),
        (metrics.Fbeta(2), reference.fbeta_score(beta=2, **PER_CLASS)),
        (metrics.ConfusionMatrix(7), reference.confusion_matrix(LABELS, GUESSES)),
        (metrics.ConfusionMatrix(7, "target"), reference.confusion_matrix(LABELS, GUESSES, normalize="true")),
    ]:
        np.testing.assert_allclose(in_two_processes(metric, SCORES, labels).eval(), expected)


def test_multilabel_metrics_average_over_samples():
    def score(kind, **options):
        return in_two_processes(kind("multilabel"), MARKS, TRUE_MARKS).eval(**options)

    options = {"y_true": TRUE_MARKS, "y_pred": MARKS, "average": "samples", "zero_division": 0}
    assert score(metrics.Accuracy) == pytest.approx(reference.accuracy_score(TRUE_MARKS, MARKS))
    assert score(metrics.Precision, average=True) == pytest.approx(reference.precision_score(**options))
    assert score(metrics.Recall, average=True) == pytest.approx(reference.recall_score(**options))


def test_means_follow_their_formulas():
    assert metrics.MAE()(np.uint8([[1, 2], [3, 4]]), np.uint8([[2, 2], [5, 1]])) == 3
    assert metrics.MSE()([1.0, 2.0], [[2.0], [5.0]]) == 5
    assert in_two_processes(metrics.Loss(), np.repeat([1.0, 2.0, 6.0], [7, 23, 20])).eval() == 3
    assert metrics.Perplexity(-1)([[0.5, 0.5], [0.875, 0.125], [1, 0]], [0, 1, -1]) == pytest.approx(4)
    assert metrics.ConfusionMatrix(2, threshold=0.3)([0.4, 0.1], [0, 0]).tolist() == [[1, 1], [0, 0]]


def test_pixels_count_as_samples_and_nan_scores_are_never_right():
    assert metrics.Accuracy()([[[1, 0, 1, 1], [0, 1, 0, 0]]], [[0, 1, 1, 0]]) == 0.75
    for metric in metrics.Accuracy(), metrics.Top1CategoricalAccuracy():
        assert metric([[np.nan, np.nan], [1, 1], [1, 1], [0, 1]], [0, 0, 1, 1]) == 0.5


def test_metrics_come_by_name_and_pick_their_inputs():
    made = metrics.get_metrics({"loss", "acc"})
    assert [(name, type(m)) for name, m in made.items()] == [
        ("acc", metrics.Accuracy),
        ("loss", metrics.Loss),
    ]
    assert made["acc"].set_indexes([2, 1])(0.5, [1], [[0, 1]]) == 1


def test_a_users_metric_is_written_as_in_mindspore():
    class Largest(metrics.Metric):
        def clear(self):
            self.seen = []

        def update(self, *inputs):
            self.seen.append(self._convert_data(inputs[0]).max())

        def eval(self):
            return max(self.seen)

    assert metrics.get_metrics({"top": Largest()})["top"](Tensor([1, 3])) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: metrics.Accuracy().eval(), RuntimeError, "no samples"),
        (lambda: metrics.Accuracy()([[0, 1]]), ValueError, r"\(y_pred, y\), got 1"),
        (lambda: metrics.Accuracy()([[0, 1]], [2]), ValueError, "label 2 for classes 0 to 1"),
        (lambda: metrics.Accuracy()([[0, 1]], [0, 1]), ValueError, r"labels of shape \(2,\)"),
        (lambda: metrics.Accuracy()([[0.7]], [1]), ValueError, "two or more classes"),
        (lambda: metrics.Recall("multilabel")([[0.7]], [[1]]), ValueError, "0 and 1"),
        (lambda: metrics.MAE()(np.ones((2, 3)), np.ones((3, 2))), ValueError, "cannot compare"),
        (lambda: metrics.get_metrics({"auroc"}), ValueError, "'accuracy'.*not 'auroc'"),
        (lambda: metrics.get_metrics({"acc": metrics.Accuracy}), TypeError, r"nn.Accuracy\(\)"),
        (lambda: metrics.get_metrics("acc"), TypeError, "set of names"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
