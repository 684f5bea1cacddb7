import pytest

import graphcell as gc
from graphcell import nn
from graphcell.train import lr_scheduler as schedulers


def optimizer():
    return nn.SGD([gc.Parameter(1.0)], 1.0)


def rates(count, *stepped):
    found = []
    for _ in range(count):
        found += stepped[0].get_last_lr()
        for scheduler in stepped:
            scheduler.step()
    return pytest.approx(found, abs=1e-7)


def warm_then_cosine(own):
    parts = [schedulers.LinearLR(own, 0.5, 1.0, 2), schedulers.CosineAnnealingLR(own, 2)]
    return schedulers.SequentialLR(own, parts, [2])


def test_a_cosine_keeps_what_another_scheduler_did():
    own = optimizer()
    both = schedulers.ExponentialLR(own, 0.5), schedulers.CosineAnnealingLR(own, 3)
    assert rates(4, *both) == [1, 0.75 / 2, 0.25 / 4, 0]


def test_a_cosine_rises_again_or_restarts():
    assert rates(6, schedulers.CosineAnnealingLR(optimizer(), 2)) == [1, 0.5, 0, 0.5, 1, 0.5]
    assert rates(5, schedulers.CosineAnnealingWarmRestarts(optimizer(), 2)) == [1, 0.5, 1, 0.5, 1]
    assert rates(5, schedulers.CosineAnnealingWarmRestarts(optimizer(), 1, 3)) == [1, 1, 0.75, 0.25, 1]


def test_a_sequence_hands_over_at_its_milestone_and_resumes():
    first, second = warm_then_cosine(optimizer()), warm_then_cosine(optimizer())
    assert rates(3, first) == [0.5, 0.75, 1]
    second.load_state_dict(first.state_dict())
    second.optimizer.learning_rate = first.get_last_lr()[0]
    assert rates(2, second) == [0.5, 0]
    with pytest.raises(ValueError, match="0 rising milestones"):
        schedulers.SequentialLR(first.optimizer, [first], [3])


def test_a_plateau_reads_its_mode_in_any_case():
    plateau = schedulers.ReduceLROnPlateau(optimizer(), "MIN", patience=0)
    plateau.step(5)
    assert plateau.get_last_lr() == [1]
