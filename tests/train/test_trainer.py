"""The loops: hooks, limits, metrics and files."""

import copy
import math
import pickle
import types
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell import nn
from graphcell.train import Callback, CSVLogger, DataModule, LambdaCallback, LearningRateMonitor, lr_scheduler
from graphcell.train.hooks import Hooks
from tests.train.regression import (
    RATE,
    START,
    Regression,
    assert_weight,
    batches,
    descended,
    loss_of,
    rows_of,
    samples,
    trainer_in,
)

pytestmark = pytest.mark.usefixtures("eager")


def test_hooks_of_the_instance_run_in_lightnings_order(tmp_path):
    model, calls, trainer = Regression(), [], trainer_in(tmp_path)

    def hook(name):
        def record(*args):
            assert trainer.get_model() is model and model.trainer is trainer
            calls.append(name)

        return record

    for name in [name for name in vars(Hooks) if not name.startswith("_")] + ["prepare_data"]:
        setattr(model, name, hook(name))
    trainer.fit(model, batches(4), batches(4))
    assert (
        calls
        == (
            "prepare_data setup on_fit_start on_pretrain_routine_start on_pretrain_routine_end "
            "on_train_start on_epoch_start on_train_epoch_start "
            "on_batch_start on_train_batch_start on_before_backward "
            "on_after_backward on_before_optimizer_step on_before_zero_grad on_train_batch_end on_batch_end "
            "on_validation_start on_validation_epoch_start on_validation_batch_start on_validation_batch_end "
            "on_validation_epoch_end on_validation_end on_train_epoch_end on_epoch_end on_save_checkpoint "
            "on_train_end on_fit_end teardown"
        ).split()
    )


def test_the_signatures_of_lightning_1_0_work(tmp_path):
    seen = {}

    class Old(Regression):
        def training_step(self, batch, batch_idx):
            return {"loss": self.loss(batch), "log": {"index": batch_idx}}

        def validation_step(self, batch, batch_idx):
            return {"x": batch_idx}

        def validation_epoch_end(self, outputs):
            return {"val_sum": sum(output["x"] for output in outputs), "progress_bar": {"shown": 7}}

        def training_epoch_end(self, outputs):
            self.log("first", outputs[0]["loss"])

        def on_train_batch_end(self, outputs, batch, batch_idx, dataloader_idx):
            super().on_train_batch_end(outputs, batch, batch_idx, dataloader_idx)
            seen["end"] = batch_idx, dataloader_idx

        def on_train_epoch_end(self, outputs):
            seen["outputs"] = len(outputs)

    trainer = trainer_in(
        tmp_path, checkpoint_callback=False, progress_bar_refresh_rate=0, weights_summary=None
    )
    trainer.fit(Old(), train_dataloader=batches(8), val_dataloaders=batches(12))
    first = loss_of(START, *batches(8)[0])
    assert trainer.callback_metrics == pytest.approx({"index": 1, "val_sum": 3, "shown": 7, "first": first})
    assert seen == {"end": (1, 0), "outputs": 2} and trainer.progress_bar_metrics == {"shown": 7}


@pytest.mark.parametrize(
    "options, steps, validations",
    [
        ({"max_epochs": 2, "limit_train_batches": 3, "limit_val_batches": 1}, 6, [3, 6]),
        ({"limit_train_batches": 0.5, "limit_val_batches": 0}, 2, []),
        ({"max_epochs": None, "max_steps": 6}, 6, [4, 4]),
        ({"max_epochs": 9, "max_steps": 4}, 4, [4, 4]),
        ({"max_epochs": 3, "check_val_every_n_epoch": 2}, 12, [8, 8]),
        ({"val_check_interval": 0.5, "limit_val_batches": 0.5}, 4, [2, 4]),
        ({"max_epochs": 2, "val_check_interval": 5, "check_val_every_n_epoch": None}, 8, [5, 5]),
        ({"num_sanity_val_steps": 1}, 4, [0, 4, 4]),
        ({"max_epochs": 5, "fast_dev_run": True}, 1, [1]),
        ({"max_epochs": 5, "max_time": {"seconds": 0}, "min_steps": 3}, 3, []),
        ({"max_epochs": 2, "accumulate_grad_batches": {1: 4}, "limit_val_batches": 0}, 5, []),
        ({"max_epochs": 0}, 0, []),
    ],
)
def test_limits(tmp_path, options, steps, validations):
    seen = []

    class Counting(Regression):
        def validation_step(self, batch, batch_idx):
            seen.append(self.global_step)

    trainer = trainer_in(tmp_path, **options)
    trainer.fit(Counting(), batches(16), batches(8))
    assert (trainer.global_step, seen) == (steps, validations)
    assert not (options.get("fast_dev_run") and any(tmp_path.iterdir()))


def test_metrics_are_weighted_by_samples_and_written_to_the_csv(tmp_path):
    model, data, trainer = Regression(), batches(10), trainer_in(tmp_path, max_epochs=2, log_every_n_steps=2)
    trainer.fit(model, data, batches(7, seed=1))
    losses = [loss_of(descended((data * 2)[:i]), *batch) for i, batch in enumerate(data * 2)]
    held_out = [loss_of(descended(data * epochs), *samples(7, 1)) for epochs in (1, 2)]
    means = [np.average(losses[i : i + 3], weights=[4, 4, 2]) for i in (0, 3)]
    expected = [
        {"epoch": 0, "step": 1, "train_loss_step": losses[1]},
        {"epoch": 0, "step": 2, "val_loss": held_out[0]},
        {"epoch": 0, "step": 2, "train_loss_epoch": means[0]},
        {"epoch": 1, "step": 3, "train_loss_step": losses[3]},
        {"epoch": 1, "step": 5, "train_loss_step": losses[5]},
        {"epoch": 1, "step": 5, "val_loss": held_out[1]},
        {"epoch": 1, "step": 5, "train_loss_epoch": means[1]},
    ]
    assert rows_of(trainer) == [pytest.approx(row, rel=1e-4) for row in expected]
    assert trainer.callback_metrics["train_loss"].item() == pytest.approx(means[1], rel=1e-4)
    assert Path(trainer_in(tmp_path).log_dir).name == "version_1"


def test_a_logger_with_a_fixed_version_continues_its_file(tmp_path):
    for name in "é,1", "b":
        logger = CSVLogger(tmp_path, version="run")
        logger.log_metrics({name: 1.5}, 3)
        logger.finalize("success")
    assert Path(logger.log_dir, "metrics.csv").read_text("utf-8") == 'b,step,"é,1"\n,3,1.5\n1.5,3,\n'


def test_validate_test_and_predict_run_in_evaluation_mode_and_restore_it(tmp_path):
    class Tested(Regression):
        def test_step(self, batch, batch_idx, dataloader_idx):
            assert not self.training
            self.log("most", batch[1].max(), reduce_fx=max)
            self.log("rows", len(batch[1]), reduce_fx="sum")

        def on_test_epoch_end(self):
            self.log("twice", 2 * self.trainer.callback_metrics["rows/dataloader_idx_0"])

    model, trainer, (x, y) = Tested().train(), trainer_in(tmp_path), samples(10)
    assert trainer.validate(model, batches(10)) == [{"val_loss": pytest.approx(loss_of(START, x, y))}]
    assert trainer.test(dataloaders=[batches(10), batches(3)]) == [
        {"most/dataloader_idx_0": y.max(), "rows/dataloader_idx_0": 10, "twice": 20},
        {"most/dataloader_idx_1": samples(3)[1].max(), "rows/dataloader_idx_1": 3, "twice": 20},
    ]
    np.testing.assert_allclose(np.concatenate(trainer.predict(model, [x[:6], x[6:]])), x @ START, rtol=1e-5)
    assert model.training


def test_loaders_come_from_the_model_or_a_data_module_and_generators_are_made_again(tmp_path):
    class Generating(Regression):
        def train_dataloader(self):
            yield from batches(8)

    class Data(DataModule):
        def setup(self, stage):
            self.data = batches(8)

        def train_dataloader(self):
            return self.data

    for model, arguments in (Generating(), ()), (Regression(), (Data(),)):
        trainer_in(tmp_path, max_epochs=2).fit(model, *arguments)
        assert_weight(model, descended(batches(8) * 2))
    with pytest.warns(UserWarning, match="used up") as caught:
        trainer_in(tmp_path, max_epochs=-1).fit(Regression(), iter(batches(8)))
    assert caught[0].filename == __file__


def test_a_dict_of_loaders_is_combined(tmp_path):
    seen = []
    watcher = LambdaCallback(on_train_batch_start=lambda trainer, model, batch, index: seen.append(batch))
    model = Regression()
    model.training_step = lambda batch, batch_idx: None
    trainer_in(tmp_path, callbacks=[watcher]).fit(model, {"long": range(3), "short": range(2)})
    assert seen == [{"long": 0, "short": 0}, {"long": 1, "short": 1}, {"long": 2, "short": 0}]


def halving(optimizer):
    return lr_scheduler.StepLR(optimizer, 1, 0.5)


class Handwritten:
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def step(self):
        self.optimizer.param_groups[0]["lr"] /= 2


def on_plateau(optimizer):
    return lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)


@pytest.mark.parametrize(
    "form, factors",
    [
        (lambda o: [o], [1] * 6),
        (lambda o: {"net": o}, [1] * 6),
        (lambda o: ([o], []), [1] * 6),
        (lambda o: ([o], [halving(o)]), [1, 1, 2, 2, 4, 4]),
        (lambda o: [[o], [Handwritten(o)]], [1, 1, 2, 2, 4, 4]),
        (lambda o: {"optimizer": o, "lr_scheduler": halving(o)}, [1, 1, 2, 2, 4, 4]),
        (
            lambda o: ({"optimizer": o, "lr_scheduler": {"scheduler": halving(o), "frequency": 2}},),
            [1] * 4 + [2, 2],
        ),
        (lambda o: ([o], [{"scheduler": halving(o), "interval": "step"}]), [1, 2, 4, 8, 16, 32]),
        (lambda o: ([o], [nn.ExponentialDecayLR(RATE, 0.5, 1)]), [1, 2, 4, 8, 16, 32]),
        (
            lambda o: {"optimizer": o, "lr_scheduler": on_plateau(o), "monitor": "train_loss"},
            [1] * 4 + [2, 2],
        ),
    ],
)
def test_every_form_of_configure_optimizers(tmp_path, form, factors):
    class Configured(Regression):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 6
            return form(super().configure_optimizers())

    model, monitor, rates = Configured(), LearningRateMonitor(), RATE / np.array(factors)
    trainer_in(tmp_path, max_epochs=3, callbacks=[monitor]).fit(model, batches(8))
    assert_weight(model, descended(batches(8) * 3, rates=rates))
    assert monitor.lrs == {"lr-SGD": pytest.approx(rates)}


@pytest.mark.parametrize(
    "form, error, message",
    [
        (lambda o: "SGD", TypeError, "gave a builtins.str"),
        (lambda o: {"optimizer": o, "scheduler": halving(o)}, KeyError, "may have"),
        (lambda o: ([o], [0.1]), TypeError, "method `step`"),
        (lambda o: ([o], [on_plateau(o)]), ValueError, "needs a metric"),
        (
            lambda o: ([o], [{"scheduler": on_plateau(o), "monitor": "typo"}]),
            RuntimeError,
            "'typo'.*train_loss",
        ),
        (lambda o: ([o], [{"scheduler": halving(o), "interval": "batch"}]), ValueError, "interval"),
    ],
)
def test_a_wrong_configuration_is_refused(tmp_path, form, error, message):
    model = Regression()
    model.configure_optimizers = lambda: form(Regression.configure_optimizers(model))
    with pytest.raises(error, match=message):
        trainer_in(tmp_path).fit(model, batches(4))


@pytest.mark.parametrize(
    "options",
    [
        {"accelerator": "tpu"},
        {"max_epochs": -2},
        {"limit_val_batches": 1.5},
        {"accumulate_grad_batches": 0},
        {"gradient_clip_val": -1},
        {"num_processes": 0},
        {"precision": 8},
        {"callbacks": [Callback]},
        {"max_time": "1h"},
        {"gpus": "all"},
        {"reload_dataloaders_every_n_epochs": 0.5},
        {"enable_progress_bar": False, "callbacks": [gc.train.ProgressBar()]},
        {"devices": 2, "num_processes": 2},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match="Trainer"):
        gc.Trainer(**options)


def test_what_cannot_be_honoured_is_refused(tmp_path):
    trainer, model = trainer_in(tmp_path), Regression()
    with pytest.raises(TypeError, match="TrainingCell"):
        trainer.fit(nn.Dense(1, 1), batches(4))
    with pytest.raises(ValueError, match="no training data"):
        trainer.fit(model)
    with pytest.raises(ValueError, match="define test_step"):
        trainer.test(model, batches(4))
    model.validation_step = lambda batch, batch_idx: model.log("vector", batch[1])
    with pytest.raises(ValueError, match=r"'vector'.*\(4,\)"):
        trainer.validate(model, batches(4))
    with pytest.raises(ValueError, match="is nan"):
        trainer_in(tmp_path, terminate_on_nan=True).fit(Regression(), [(samples(4)[0], math.nan)])
    manual = Regression()
    manual.automatic_optimization = False
    with pytest.raises(ValueError, match="is nan"):
        trainer_in(tmp_path, terminate_on_nan=True).fit(manual, [(samples(4)[0], math.nan)])
    manual.on_validation_model_eval = lambda: None
    with pytest.raises(
        NotImplementedError, match="on_validation_model_eval. Set modes in on_validation_start"
    ):
        trainer.validate(manual, batches(4))
    with pytest.raises(TypeError, match="'step_end' and Lightning's 'on_fit_end'"):
        trainer_in(tmp_path, callbacks=[LambdaCallback(step_end=print, on_fit_end=print)]).fit(
            Regression(), []
        )
    model.optimizer_step = lambda *args: None
    with pytest.raises(NotImplementedError, match="optimizer_step"):
        trainer.fit(model, batches(4))


def test_an_interrupt_reaches_the_hooks_and_the_caller_and_keeps_the_metrics(tmp_path):
    def interrupted():
        yield from batches(8)
        raise KeyboardInterrupt

    errors = []
    watcher = LambdaCallback(on_exception=lambda trainer, model, error: errors.append(error))
    trainer = trainer_in(tmp_path, log_every_n_steps=1, callbacks=[watcher])
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(Regression(), interrupted())
    assert trainer.interrupted and len(errors) == 1 and len(rows_of(trainer)) == 2


def test_any_hook_that_returns_minus_one_ends_just_its_epoch(tmp_path):
    model = Regression()
    model.on_train_batch_start = lambda batch, index: -1 if index == model.current_epoch else None
    trainer_in(tmp_path, max_epochs=3, callbacks=[gc.train.History()]).fit(model, batches(12))
    assert_weight(model, descended(batches(12)[:1] + batches(12)[:2]))


def test_a_trainer_starts_afresh_for_each_model_even_one_that_it_has_validated(tmp_path):
    trainer = trainer_in(tmp_path)
    for model in Regression(), Regression():
        trainer.validate(model, batches(4), verbose=False)
        trainer.fit(model, batches(8))
        assert_weight(model, descended(batches(8)))


def test_a_hook_may_validate_another_model_but_not_fit_one(tmp_path):
    def validate(trainer, model):
        trainer.validate(Regression(), batches(4), verbose=False)
        with pytest.raises(RuntimeError, match="while this Trainer runs fit"):
            trainer.fit(Regression(), batches(4))

    ended = []
    logger = types.SimpleNamespace(log_metrics=lambda metrics, step: None, finalize=ended.append)
    trainer = trainer_in(tmp_path, logger=logger, callbacks=[LambdaCallback(on_train_epoch_end=validate)])
    trainer.fit(Regression(), batches(8))
    best = Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert_weight(best, descended(batches(8)))
    assert ended == ["success"]


@pytest.mark.parametrize("options", [{"max_epochs": None, "max_steps": 3}, {"limit_train_batches": 3}])
def test_a_dataset_that_may_never_end_is_not_counted(tmp_path, options):
    def rows():
        yield from batches(40)
        raise AssertionError("It was read too far.")

    model = Regression()
    trainer_in(tmp_path, **options).fit(model, gc.dataset.GeneratorDataset(rows, ["x", "y"]))
    assert_weight(model, descended(batches(40)[:3]))


def test_a_dict_of_evaluation_loaders_is_gone_through_and_hooks_can_tell_the_phase(tmp_path):
    class Telling(Regression):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            self.log("rows", len(batch[0]), reduce_fx="sum", logger=dataloader_idx == 1)
            assert self.trainer.validating and not self.trainer.predicting

    model, trainer = Telling(), trainer_in(tmp_path)
    trainer.validate(model, {"long": batches(9), "short": batches(2)}, verbose=False)
    assert trainer.callback_metrics == {"rows/dataloader_idx_0": 9, "rows/dataloader_idx_1": 2}
    assert trainer.logged_metrics == {"rows/dataloader_idx_1": 2} and trainer.lightning_module is model
    assert trainer.num_val_batches == [3, 1] and trainer.lr_schedulers == [] and trainer.world_size == 1


def test_a_copy_of_the_model_belongs_to_no_trainer(tmp_path):
    model = Regression()
    trainer_in(tmp_path).fit(model, iter(batches(4)))
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin.trainer is None
        twin.training_step(batches(4)[0], 0)
        assert_weight(twin, model.weight.asnumpy())
