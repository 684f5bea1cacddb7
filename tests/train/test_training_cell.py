"""What a TrainingCell offers besides its hooks."""

import argparse
import inspect
import json
from pathlib import Path

import pytest

import graphcell as gc
from graphcell import nn
from graphcell.train import Callback, DataModule, TrainingCell, lr_scheduler
from tests.train.regression import START, Regression, assert_weight, batches, descended, trainer_in

pytestmark = pytest.mark.usefixtures("eager")


def saved(model, folder):
    trainer = trainer_in(folder)
    trainer.fit(model, batches(4))
    return Path(trainer.checkpoint_callback.best_model_path)


class Configurable(Regression):
    def __init__(self, items=1, dtype=gc.float32, activation=nn.ReLU, logged=True):
        super().__init__()
        self.save_hyperparameters(ignore="logged", logger=logged)


def test_hyperparameters_reach_the_logger_and_none_comes_back_as_its_default(tmp_path):
    path = saved(Configurable(3, gc.float16, nn.Tanh), tmp_path)
    assert json.loads((path.parents[1] / "hparams.json").read_text())["items"] == 3
    with pytest.raises(TypeError, match=r"'activation'.*load_from_checkpoint\(path, activation="):
        Configurable.load_from_checkpoint(path)
    model = Configurable.load_from_checkpoint(path, "cpu", activation=nn.Tanh)
    assert (model.hparams.items, model.hparams["dtype"]) == (3, gc.float16)
    assert not (saved(Configurable(logged=False), tmp_path).parents[1] / "hparams.json").exists()


@pytest.mark.parametrize("kind", [dict, argparse.Namespace])
@pytest.mark.parametrize("assigns", [False, True])
def test_hyperparameters_that_came_as_one_argument_go_back_as_one(tmp_path, kind, assigns):
    class Held(Regression):
        def __init__(self, config=None):
            super().__init__()
            if assigns:
                self.hparams = config
            else:
                self.save_hyperparameters(config)

    path = saved(Held(kind(width=3, depth=1)), tmp_path)
    assert dict(Held.load_from_checkpoint(path, depth=2).hparams) == {"width": 3, "depth": 2}


def test_any_file_of_weights_loads_and_a_pickle_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    gc.save_checkpoint({"weight": gc.Tensor(START * 2), "other": 1}, "~/plain.ckpt")
    assert_weight(Regression.load_from_checkpoint("~/plain.ckpt", strict=False), START * 2)
    (tmp_path / "lightning.ckpt").write_bytes(b"PK\x03\x04" + bytes(30))
    with pytest.raises(gc.train.CheckpointError, match="pickle, such as PyTorch writes"):
        Regression.load_from_checkpoint(tmp_path / "lightning.ckpt")


def test_unfreeze_trains_again_only_what_freeze_stopped():
    model = Regression()
    model.norm = nn.BatchNorm1d(2)
    trained = [weight.name for weight in model.trainable_params()]
    assert not model.freeze().freeze().trainable_params() and not model.norm.training
    assert [weight.name for weight in model.unfreeze().trainable_params()] == trained and model.norm.training


def test_state_dict_is_a_copy_that_loads_whole_or_not_at_all():
    model = Regression()
    state = model.state_dict()
    model.load_state_dict({"weight": START * 2})
    with pytest.raises(ValueError, match="Unexpected: other"):
        model.load_state_dict(state | {"other": START})
    assert_weight(model, START * 2)
    assert state["weight"].tolist() == START.tolist()


def test_a_model_with_no_trainer_is_alone_at_the_start():
    model = Regression()
    assert (model.optimizers(), model.lr_schedulers(), model.logger, model.on_gpu) == ([], None, None, False)
    assert model.all_gather(START).shape == (1, 3)
    with pytest.raises(NotImplementedError, match="value_and_grad"):
        model.manual_backward(1.0)


def test_lr_scheduler_step_gets_each_scheduler_with_its_optimizers_index(tmp_path):
    class Stepping(Regression):
        def configure_optimizers(self):
            self.other = gc.Parameter(gc.Tensor(1.0))
            optimizers = [nn.SGD([self.weight], 0.1), nn.SGD([self.other], 0.1)]
            return optimizers, [lr_scheduler.StepLR(each, 1) for each in optimizers]

        def lr_scheduler_step(self, scheduler, optimizer_idx, metric):
            seen.append((self.lr_schedulers().index(scheduler), optimizer_idx, metric))

    seen = []
    trainer_in(tmp_path).fit(Stepping(), batches(4))
    assert seen == [(0, 0, None), (1, 1, None)]


def test_batch_hooks_run_in_order_and_layers_made_late_can_log(tmp_path):
    class Head(TrainingCell):
        def construct(self, loss):
            self.log("inner", 1.0)
            return loss

    class Hooked(Regression):
        def configure_model(self):
            self.head = Head()

        def on_before_batch_transfer(self, batch):
            return batch["x"], batch["y"] - 1

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            x, y = super().transfer_batch_to_device(batch, device, dataloader_idx)
            return x.to(device), y / 2

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0], batch[1] - 3

        def training_step(self, pair):
            return self.head(self.loss(pair))

    model, trainer = Hooked(), trainer_in(tmp_path)
    trainer.fit(model, [{"x": x, "y": (y + 3) * 2 + 1} for x, y in batches(8)])
    assert_weight(model, descended(batches(8)))
    assert trainer.callback_metrics == {"inner": 1}


def test_each_hook_shows_the_arguments_that_it_gets():
    def names(method):
        return " ".join(inspect.signature(method).parameters)

    assert names(Regression().on_train_batch_end) == "outputs batch batch_idx"
    assert names(Callback().on_train_batch_end) == "trainer model outputs batch batch_idx"
    assert (names(Callback().step_end), names(DataModule().setup)) == ("run_context", "stage")
