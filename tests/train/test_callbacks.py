import math
from datetime import timedelta
from pathlib import Path

import pytest

import graphcell as gc
from graphcell.train import EarlyStopping, LossMonitor, ModelCheckpoint
from tests.train.regression import Regression, assert_weight, batches, descended, loss_of, samples, trainer_in

pytestmark = pytest.mark.usefixtures("eager")
DATA = batches(8)


class Scripted(Regression):
    """Its validations log `scores` in turn."""

    def __init__(self, scores):
        super().__init__()
        self.save_hyperparameters()
        self.scores = iter(scores)

    def validation_step(self, batch, batch_idx):
        self.log("score", next(self.scores))

    def test_step(self, batch, batch_idx):
        self.log("first", self.weight[0])


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize(
    "stopping, options, scores, steps",
    [
        ({"patience": 2}, {}, [5, 4, 4, 3, 3.5, 3, 0], 12),
        ({"patience": 1, "mode": "max", "min_delta": 0.5}, {}, [1, 2, 2.4, 9], 6),
        ({"patience": 1}, {"min_epochs": 3}, [1, 2, 3, 4], 6),
        ({"patience": 2}, {"check_val_every_n_epoch": 2}, [1, 2, 3, 4], 12),
        ({"patience": 2}, {"val_check_interval": 1}, [1, 2, 3, 4], 3),
        ({"patience": 1}, {"num_sanity_val_steps": 1}, [0, 2, 1, 5], 6),
        ({}, {}, [1, math.nan, 0], 4),
        ({"stopping_threshold": 2}, {}, [3, 1, 0], 4),
    ],
)
def test_early_stopping(tmp_path, stopping, options, scores, steps):
    trainer = trainer_in(tmp_path, max_epochs=20, callbacks=[EarlyStopping("score", **stopping)], **options)
    trainer.fit(Scripted(scores), DATA, DATA[:1])
    assert trainer.global_step == steps


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_run_that_stopped_early_does_not_go_on_when_it_is_resumed(tmp_path):
    for path in None, "last":
        trainer = trainer_in(tmp_path, max_epochs=9, callbacks=[EarlyStopping("score", patience=1)])
        trainer.fit(Scripted([1, 2, 0]), DATA, DATA[:1], ckpt_path=path)
        assert trainer.global_step == 4 and trainer.early_stopping_callback.best_score == 1


@pytest.mark.parametrize("kind", [EarlyStopping, ModelCheckpoint])
def test_a_metric_that_is_never_logged_is_an_error_that_lists_the_others(tmp_path, kind):
    with pytest.raises(RuntimeError, match="'typo'.*val_loss"):
        trainer_in(tmp_path, callbacks=[kind(monitor="typo")]).fit(Regression(), DATA, DATA)


def test_the_best_and_the_last_checkpoints_are_kept(tmp_path):
    saver = ModelCheckpoint(
        dirpath=tmp_path / "kept",
        filename="{epoch:02d}-{score:.1f}",
        monitor="score",
        save_top_k=2,
        save_last=True,
    )
    model, trainer = Scripted([math.nan, 3, 1, 2, 5]), trainer_in(tmp_path, max_epochs=5, callbacks=[saver])
    trainer.fit(model, DATA, DATA[:1])
    assert names_in(saver.dirpath) == ["epoch=02-score=1.0.ckpt", "epoch=03-score=2.0.ckpt", "last.ckpt"]
    assert saver.best_model_score == 1
    assert_weight(Scripted.load_from_checkpoint(saver.best_model_path), descended(DATA * 3))
    plain = Regression()
    assert list(gc.load_checkpoint(saver.last_model_path, plain)) == ["weight"]
    assert_weight(plain, descended(DATA * 5))
    assert trainer.test(model, DATA)[0]["first"] == pytest.approx(descended(DATA * 5)[0])
    assert trainer.test(dataloaders=DATA)[0]["first"] == pytest.approx(descended(DATA * 3)[0])


@pytest.mark.parametrize(
    "options, names",
    [
        ({}, ["epoch=2-step=6"]),
        ({"save_top_k": -1, "every_n_epochs": 2}, ["epoch=1-step=4"]),
        ({"save_top_k": 2, "every_n_train_steps": 1, "filename": "{step}"}, ["step=5", "step=6"]),
        ({"save_top_k": 0, "save_last": True}, ["last"]),
        ({"filename": "same"}, ["same"]),
    ],
)
def test_without_a_metric_the_latest_checkpoints_are_kept(tmp_path, options, names):
    trainer = trainer_in(tmp_path, max_epochs=3, callbacks=[ModelCheckpoint(**options)])
    trainer.fit(Regression(), DATA)
    assert names_in(Path(trainer.log_dir, "checkpoints")) == [f"{name}.ckpt" for name in names]


def test_another_runs_checkpoint_is_not_overwritten(tmp_path):
    saver = ModelCheckpoint(tmp_path, "a")
    for _ in range(2):
        trainer_in(tmp_path, logger=False, callbacks=[saver]).fit(Regression(), DATA)
    assert names_in(tmp_path) == ["a-v1.ckpt", "a.ckpt"]


def test_the_trainer_drives_mindspores_callbacks_too(tmp_path, capsys):
    trainer_in(tmp_path, callbacks=[LossMonitor(2)]).fit(Regression(), DATA, DATA)
    assert capsys.readouterr().out.startswith("epoch: 1 step: 2, loss is ")


@pytest.mark.parametrize(
    "monitor, options, steps",
    [("val_loss", {"val_check_interval": 2}, [4, 6]), ("val_loss", {}, [4, 8]), ("train_loss", {}, [3, 6])],
)
def test_a_save_by_steps_is_never_given_the_score_of_earlier_weights(tmp_path, monitor, options, steps):
    saver = ModelCheckpoint(tmp_path, "{step}", monitor=monitor, every_n_train_steps=3, save_top_k=-1)
    trainer_in(tmp_path, max_epochs=2, callbacks=[saver], **options).fit(Regression(), DATA * 2, DATA)
    assert [Path(path).stem for path in saver.best_k_models] == [f"step={step}" for step in steps]
    for step, score in zip(steps, saver.best_k_models.values()) if monitor == "val_loss" else ():
        assert score == pytest.approx(loss_of(descended((DATA * 4)[:step]), *samples(8)), 1e-3)


def test_a_callback_that_waits_for_a_validation_that_never_comes_says_so(tmp_path):
    with pytest.warns(UserWarning, match="ModelCheckpoint is set to act only after a validation"):
        trainer_in(tmp_path, callbacks=[ModelCheckpoint(save_on_train_epoch_end=False)]).fit(
            Regression(), DATA
        )


def test_the_models_own_callbacks_replace_the_trainers_and_may_save_by_time(tmp_path):
    model, saver = Regression(), ModelCheckpoint(train_time_interval=timedelta(microseconds=1), save_top_k=-1)
    model.configure_callbacks, model.on_fit_end = lambda: saver, lambda: model.log("late", 1)
    trainer = trainer_in(tmp_path)
    trainer.fit(model, DATA)
    assert names_in(saver.dirpath) == ["epoch=0-step=1.ckpt", "epoch=0-step=2.ckpt"]
    assert trainer.callbacks == [saver] and trainer.callback_metrics["late"] == 1
