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
from graphcell.train import CheckpointError, LambdaCallback, ModelCheckpoint, checkpoint_file
from tests.train.noisy import Shuffling, ending, resumed_to_the_end
from tests.train.regression import Regression, assert_weight, batches, descended, samples, trainer_in

SAMPLE = Path(__file__).with_name("trainer_v1.ckpt")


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

    def fitted(seed, path=None, **options):
        np.random.seed(seed)
        model = Reshuffling()
        trainer = trainer_in(tmp_path, max_epochs=3, reload_dataloaders_every_n_epochs=reloads, **options)
        trainer.fit(model, ckpt_path=path)
        return model.weight.tolist(), trainer.checkpoint_callback.best_model_path

    assert fitted(1, fitted(0, max_steps=steps)[1])[0] == fitted(0)[0]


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
    """It was saved by `trainer_in(folder, max_steps=3).fit(Regression(), batches(20))`."""
    model = Regression()
    trainer_in(tmp_path, resume_from_checkpoint=SAMPLE).fit(model, batches(20))
    assert_weight(model, descended(batches(20)))


def test_hooks_may_store_plain_data_and_nothing_is_pickled(tmp_path, eager):
    extra = {1: (2, {"a"}), "array": np.arange(3), "tensor": Tensor([1.5]), "nested": [None, float("inf")]}
    model, trainer, loaded = Regression(), trainer_in(tmp_path), []
    model.on_save_checkpoint = lambda checkpoint: checkpoint.update(extra=extra)
    model.on_load_checkpoint = lambda checkpoint: loaded.append(checkpoint["extra"])
    trainer.fit(model, batches(4))
    trainer.validate(model, batches(4), ckpt_path="last")
    assert repr(loaded) == repr([extra])
    extra["function"] = print
    with pytest.raises(TypeError, match=r"extra\['function'\]"):
        trainer.save_checkpoint(tmp_path / "refused.ckpt")


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(tmp_path, eager):
    def written(name, **metadata):
        safetensors.numpy.save_file({"weight": np.zeros(3, np.float32)}, tmp_path / name, metadata)
        return tmp_path / name

    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:-9])
    adam, wider = Regression(), Regression()
    adam.configure_optimizers = lambda: nn.Adam(adam.trainable_params())
    wider.layer = nn.Dense(1, 1)
    for model, path, message in [
        (adam, SAMPLE, "SGD.*Adam"),
        (wider, SAMPLE, "Missing: layer.bias, layer.weight"),
        (Regression(), tmp_path / "cut", "cut"),
        (Regression(), written("plain"), "no training state"),
        (Regression(), written("newer", trainer_version="2"), "version 2"),
        (Regression(), written("broken", trainer_state=json.dumps({"a": {"array": "b"}})), "corrupt"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            trainer_in(tmp_path).fit(model, batches(4), ckpt_path=path)
        assert_weight(model, descended([]))
