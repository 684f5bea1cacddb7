import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import graphcell as gc
from graphcell import Tensor, nn
from graphcell.train import (
    CheckpointError,
    LambdaCallback,
    ModelCheckpoint,
    TrainingCell,
    checkpoint_file,
    lr_scheduler,
)
from tests.train.noisy import Shuffling, ending, resumed_to_the_end
from tests.train.regression import (
    RATE,
    START,
    Regression,
    assert_weight,
    batches,
    descended,
    loss_of,
    samples,
    trainer_in,
)
from tests.train.stored_run import PLAIN_DATA, Stored, fitted

SAMPLE = Path(__file__).with_name("trainer_v1.ckpt")
DATA = batches(8)


def shuffled_dataset():
    return gc.dataset.NumpySlicesDataset(samples(20), ["x", "y"], shuffle=True).batch(4)


@pytest.mark.parametrize(
    "loader, options",
    [(Shuffling, {"accumulate_grad_batches": 2}), (shuffled_dataset, {"val_check_interval": 2})],
)
def test_a_checkpoint_from_any_point_resumes_bit_for_bit(tmp_path, eager, loader, options):
    paths = []

    def save(trainer, *rest):
        paths.append(tmp_path / f"{len(paths)}.ckpt")
        trainer.save_checkpoint(paths[-1])

    savers = [
        LambdaCallback(on_train_batch_end=save),
        ModelCheckpoint(dirpath=tmp_path / "epochs", save_top_k=-1),
    ]
    options = options | {"max_epochs": 2, "logger": False}
    expected = ending(tmp_path, loader, callbacks=savers, **options)
    paths += (tmp_path / "epochs").iterdir()
    assert len(paths) >= 12
    for path in paths:
        assert ending(tmp_path, loader, path, enable_checkpointing=False, **options) == expected, path


def test_a_run_that_max_steps_cut_short_goes_on_within_its_epoch(tmp_path, eager):
    expected = ending(tmp_path / "whole")
    ending(tmp_path, max_steps=7)
    assert ending(tmp_path, path="last") == expected


@pytest.mark.parametrize("steps, reloads", [(5, 0), (5, 1), (7, 1)])
def test_a_loader_that_is_shuffled_as_it_is_made_is_made_alike(tmp_path, eager, steps, reloads):
    class Reshuffling(Regression):
        def train_dataloader(self):
            return [batches(20)[index] for index in np.random.permutation(5)]

    def ended(seed, path=None, **options):
        np.random.seed(seed)
        model = Reshuffling()
        trainer = trainer_in(tmp_path, max_epochs=3, reload_dataloaders_every_n_epochs=reloads, **options)
        trainer.fit(model, ckpt_path=path)
        return model.weight.tolist(), trainer.checkpoint_callback.best_model_path

    assert ended(1, ended(0, max_steps=steps)[1])[0] == ended(0)[0]


def test_an_iterator_that_spans_epochs_is_moved_on(tmp_path, eager):
    trainer_in(tmp_path, max_epochs=3, limit_train_batches=2, max_steps=3).fit(
        Regression(), iter(batches(24))
    )
    model = Regression()
    trainer_in(tmp_path, max_epochs=3, limit_train_batches=2).fit(model, iter(batches(24)), ckpt_path="last")
    assert_weight(model, descended(batches(24)))


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_run_that_is_killed_at_random_moments_ends_bit_identical(tmp_path):
    rng, command = random.Random(0), [sys.executable, "-m", "tests.train.noisy", tmp_path / "killed"]
    for _ in range(2):
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
            for _ in range(rng.randint(3, 14)):
                assert process.stdout.readline() == b"saving\n"
            time.sleep(rng.uniform(0, 0.005))
            process.kill()
        assert process.returncode in (-signal.SIGKILL, 0)
    assert checkpoint_file.read(tmp_path / "killed" / "last.ckpt")["global_step"] > 2
    assert resumed_to_the_end(tmp_path / "killed") == resumed_to_the_end(tmp_path / "whole")


def test_the_sample_of_version_1_resumes(tmp_path, eager):
    model, data = Stored(), batches(24) * 2
    trainer = fitted(tmp_path, model, SAMPLE)
    rates = RATE * 0.9 ** np.arange(6)
    assert_weight(model, descended(data, 2, rates))
    losses = [loss_of(descended(data[: i - i % 2], 2, rates), *data[i]) for i in range(6, 12)]
    assert trainer.callback_metrics["train_loss_epoch"] == pytest.approx(np.mean(losses), 1e-4)
    assert repr(model.extra) == repr(PLAIN_DATA)
    assert Stored.load_from_checkpoint(SAMPLE).hparams == {"gamma": 0.9}


def test_hooks_may_store_plain_data_and_nothing_is_pickled(tmp_path, eager):
    model, trainer = Stored(), trainer_in(tmp_path)
    trainer.fit(model, batches(4))
    trainer.validate(model, batches(4), ckpt_path="last")
    assert repr(model.extra) == repr(PLAIN_DATA)
    model.on_save_checkpoint = lambda checkpoint: checkpoint.update(extra={"function": print})
    with pytest.raises(TypeError, match=r"extra\['function'\]"):
        trainer.save_checkpoint(tmp_path / "refused.ckpt")


class Halves(Regression):
    """Its two Parameters have one shape, so nothing but their names tells them apart."""

    def __init__(self, order="ab", trained="ab"):
        TrainingCell.__init__(self)
        for name in order:
            setattr(self, name, gc.Parameter(Tensor(START), requires_grad=name in trained))

    def construct(self, x):
        return (x * (self.a + self.b / 3)).sum(1)


def test_code_that_defines_its_parameters_in_another_order_resumes_alike(tmp_path, eager):
    def weights(model, path=None, **options):
        trainer_in(tmp_path, accumulate_grad_batches=2, **options).fit(model, batches(24), ckpt_path=path)
        return model.a.tolist(), model.b.tolist()

    path = tmp_path / "third.ckpt"
    saver = LambdaCallback(on_train_batch_end=lambda t, m, out, batch, i: i == 2 and t.save_checkpoint(path))
    assert weights(Halves(), callbacks=[saver]) == weights(Halves("ba"), path)
    with pytest.warns(UserWarning, match="accumulated gradients are dropped"):
        trainer_in(tmp_path).fit(Halves(), batches(24), ckpt_path=path)
    weights(Halves(trained="a"))
    with pytest.raises(CheckpointError, match="other Parameters.*accum.a"):
        weights(Halves(trained="b"), "last")


def test_an_epoch_starts_again_if_the_loader_has_another_length(tmp_path, eager):
    trainer_in(tmp_path, max_steps=3).fit(Regression(), batches(16, size=2))
    model = Regression()
    with pytest.warns(UserWarning, match="had 8 batches and has 4, so the epoch starts again"):
        trainer_in(tmp_path).fit(model, batches(16), ckpt_path="last")
    assert_weight(model, descended(batches(16, size=2)[:3] + batches(16)))


def test_datasets_with_no_seed_keep_their_order_when_combined_and_in_validation(tmp_path, eager, monkeypatch):
    class Noting(Regression):
        def training_step(self, batch, batch_idx):
            seen.append(batch["first"][1].tolist())
            return self.loss(batch["first"])

        def validation_step(self, batch, batch_idx):
            seen.append(batch[1].tolist())

    def fit(path=None, **options):
        trainer = trainer_in(tmp_path, **options)
        trainer.fit(Noting(), {"first": shuffled_dataset()}, shuffled_dataset(), ckpt_path=path)

    monkeypatch.setattr(gc.dataset.config, "get_seed", lambda: None)
    seen, saver = [], ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    fit(callbacks=[saver])
    fit(tmp_path / "step=2.ckpt")
    assert len(seen) == 18 and seen[10:] == seen[2:10]


def test_last_finds_the_newest_file_that_can_resume(tmp_path, eager):
    def fit(epochs, *savers):
        model, trainer = Regression(), trainer_in(tmp_path, max_epochs=epochs, callbacks=list(savers))
        model.on_train_start = lambda: started.append(trainer.global_step)
        trainer.fit(model, batches(4), ckpt_path="last" if epochs > 1 else None)
        time.sleep(0.02)  # a file's time is that coarse

    started = []
    fit(1, ModelCheckpoint(tmp_path, save_last=True))
    fit(2, ModelCheckpoint(tmp_path), ModelCheckpoint(tmp_path, "light", save_weights_only=True))
    for epochs in 3, 4:
        fit(epochs, ModelCheckpoint(tmp_path), ModelCheckpoint(tmp_path, "{step}/nested"))
        for path in tmp_path.glob("epoch=*"):
            path.unlink()
    assert started == [0, 1, 2, 3]


def test_a_folder_that_has_moved_keeps_its_best_and_the_file_that_was_resumed(tmp_path, eager, monkeypatch):
    def fit(folder, epochs, path=None):
        saver = ModelCheckpoint(folder, "{epoch}", monitor="val_loss", mode="max", save_top_k=2)
        trainer_in(tmp_path, max_epochs=epochs, callbacks=[saver]).fit(
            Regression(), DATA, DATA, ckpt_path=path
        )
        return saver.best_model_path

    monkeypatch.chdir(tmp_path)
    fit("old", 1)
    Path("old").rename("new")
    assert fit("new", 2, "last") == str(tmp_path / "new" / "epoch=0.ckpt")
    trainer_in(tmp_path, callbacks=[ModelCheckpoint("./latest", "{epoch}")]).fit(Regression(), DATA)
    trainer = trainer_in(tmp_path, max_epochs=2, callbacks=[ModelCheckpoint("./latest", "{epoch}")])
    trainer.fit(Regression(), DATA, ckpt_path="latest/epoch=0.ckpt")
    assert Path("latest/epoch=0.ckpt").exists()


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(tmp_path, eager):
    def written(name, **metadata):
        safetensors.numpy.save_file({"weight": np.zeros(3, np.float32)}, tmp_path / name, metadata)
        return tmp_path / name

    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:-9])
    adam, cosine, wider = Regression(), Regression(), Regression()
    optimizer = cosine.configure_optimizers()
    cosine.configure_optimizers = lambda: ([optimizer], [lr_scheduler.CosineAnnealingLR(optimizer, 9)])
    adam.configure_optimizers = lambda: nn.Adam(adam.trainable_params())
    wider.layer = nn.Dense(1, 1)
    for model, path, message in [
        (adam, SAMPLE, "SGD.*Adam"),
        (cosine, SAMPLE, "ExponentialLR.*CosineAnnealingLR"),
        (wider, SAMPLE, "Missing: layer.bias, layer.weight"),
        (Regression(), tmp_path / "cut", "cut"),
        (Regression(), written("plain"), "no training state"),
        (Regression(), written("newer", trainer_version="2"), "version '2'.*Upgrade"),
        (Regression(), written("broken", trainer_state=json.dumps({"a": {"array": "b"}})), "corrupt"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            trainer_in(tmp_path).fit(model, batches(4), ckpt_path=path)
        assert_weight(model, descended([]))


def test_a_model_that_keeps_its_optimizer_as_an_attribute_loads_without_it(tmp_path, eager):
    class Keeping(Regression):
        def configure_optimizers(self):
            self.optimizer = super().configure_optimizers()
            return self.optimizer

    model, trainer = Keeping(), trainer_in(tmp_path)
    trainer.fit(model, batches(8))
    trainer.save_checkpoint(tmp_path / "kept.ckpt")
    assert_weight(Keeping.load_from_checkpoint(tmp_path / "kept.ckpt"), model.weight.asnumpy())
    with pytest.raises(gc.train.CheckpointError, match="Unexpected: other.global_step"):
        Keeping().load_state_dict(model.state_dict() | {"other.global_step": model.weight})
