"""What a run that lasts for weeks meets: full disks, exceptions, other runs and log files."""

import os
import resource
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell.train import CSVLogger, LambdaCallback, ModelCheckpoint, csv_logger
from graphcell.train.callback import progress_bar
from tests.train.regression import Regression, assert_weight, batches, descended, rows_of, samples, trainer_in

pytestmark = pytest.mark.usefixtures("eager")
DATA = batches(8)


@contextmanager
def files_of_at_most(size):
    """A write past it fails half way, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def raising(error):
    def hook(*args):
        raise error

    return hook


def test_a_save_that_finds_the_disk_full_keeps_the_best_checkpoint_and_its_name(tmp_path):
    model, trainer = Regression(), trainer_in(tmp_path, max_epochs=2, logger=False)
    model.on_save_checkpoint = lambda saved: saved.update(ballast=np.zeros(2**15 * saved["epoch"]))
    with pytest.raises(OSError, match="Cannot write the checkpoint"), files_of_at_most(2**17):
        trainer.fit(model, DATA)
    (kept,) = (tmp_path / "checkpoints").iterdir()
    assert trainer.checkpoint_callback.best_model_path == str(kept)
    assert_weight(Regression.load_from_checkpoint(kept), descended(DATA))


def test_rows_that_find_the_disk_full_are_written_whole_and_once_later(tmp_path):
    logger = CSVLogger(tmp_path)
    logger.log_metrics({"loss": 0.123456}, 0)
    with pytest.raises(OSError), files_of_at_most(16):
        logger.save()
    logger.save()
    assert Path(logger.log_dir, "metrics.csv").read_text() == "loss,step\n0.123456,0\n"


def test_a_row_that_a_kill_cut_off_does_not_run_into_the_next(tmp_path):
    (tmp_path / "metrics.csv").write_text("loss,step\n0.5,1")
    logger = CSVLogger(tmp_path, name=None, version="")
    logger.log_metrics({"loss": 2.5, "step": 7}, 0)
    logger.save()
    assert (tmp_path / "metrics.csv").read_text() == "loss,step\n0.5,1\n2.5,7\n"


def test_a_file_that_is_no_log_of_metrics_is_left_as_it_is(tmp_path):
    (tmp_path / "metrics.csv").write_text("Results\nloss,step\n0.5,1\n")
    logger = CSVLogger(tmp_path, name=None, version="")
    logger.log_metrics({"loss": 2.5}, 0)
    with pytest.raises(ValueError, match="no column 'step'"):
        logger.save()
    assert (tmp_path / "metrics.csv").read_text() == "Results\nloss,step\n0.5,1\n"


def test_two_runs_that_start_at_once_get_a_folder_each(tmp_path, monkeypatch):
    def overtaken(root):
        monkeypatch.undo()
        (root / "version_0").mkdir(parents=True)
        return 0

    monkeypatch.setattr(csv_logger, "_next_version", overtaken)
    trainer = trainer_in(tmp_path)
    trainer.fit(Regression(), DATA)
    assert trainer.logger.version == 1


def test_the_metrics_are_written_even_if_on_exception_fails_too(tmp_path):
    model, trainer = Regression(), trainer_in(tmp_path, log_every_n_steps=1)
    model.on_validation_start, model.on_exception = raising(KeyError()), raising(OSError())
    with pytest.raises(OSError):
        trainer.fit(model, DATA, DATA)
    assert len(rows_of(trainer)) == 2


def test_a_checkpoint_from_an_interrupted_validation_validates_again(tmp_path):
    path, model = tmp_path / "rescue.ckpt", Regression()
    rescue = LambdaCallback(on_exception=lambda trainer, model, error: trainer.save_checkpoint(path))
    model.on_validation_batch_start = raising(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        trainer_in(tmp_path, callbacks=[rescue]).fit(model, DATA, DATA)
    trainer = trainer_in(tmp_path)
    trainer.fit(Regression(), DATA, DATA, ckpt_path=path)
    assert "val_loss" in trainer.callback_metrics and trainer.global_step == 2

    model.configure_optimizers = raising(LookupError("too early"))
    with pytest.raises(LookupError, match="too early"):
        trainer_in(tmp_path, callbacks=[rescue]).fit(model, DATA)


def test_an_epoch_whose_last_hook_failed_is_not_trained_again(tmp_path):
    model, trainer = Regression(), trainer_in(tmp_path, max_epochs=2)
    model.on_train_epoch_end = raising(KeyError())
    with pytest.raises(KeyError):
        trainer.fit(model, DATA)
    del model.on_train_epoch_end
    trainer.fit(model, DATA)
    assert trainer.global_step == 4


def test_runs_that_end_or_fail_leave_no_thread_and_no_open_file(tmp_path):
    def run(**hooks):
        data = gc.dataset.NumpySlicesDataset(samples(40)).batch(4).prefetch()
        callbacks = [LambdaCallback(**hooks)]
        trainer_in(tmp_path, max_steps=2, enable_progress_bar=True, callbacks=callbacks).fit(
            Regression(), data
        )

    run()
    threads, files = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    run()
    idle = gc.Model(gc.nn.ReLU())
    idle.train(1, gc.dataset.NumpySlicesDataset(np.ones(9)).prefetch(), sink_size=2)
    for error in KeyError, KeyboardInterrupt:
        with pytest.raises(error) as held:
            run(on_train_batch_end=raising(error()))
        assert held.value and set(threading.enumerate()) <= threads and len(os.listdir("/dev/fd")) <= files


def test_a_checkpoint_cannot_have_files_outside_the_folder_deleted(tmp_path):
    def misnamed(saved):
        (state,) = saved["callbacks"].values()
        state["best_k_models"] = {f"{tmp_path}/kept/../other.ckpt": 0.0}

    model = Regression()
    model.on_save_checkpoint = misnamed
    (tmp_path / "other.ckpt").touch()
    trainer_in(tmp_path, callbacks=[ModelCheckpoint(tmp_path / "kept")]).fit(model, DATA)
    trainer = trainer_in(tmp_path, max_epochs=2, callbacks=[ModelCheckpoint(tmp_path / "kept")])
    trainer.fit(Regression(), DATA, ckpt_path="last")
    assert (tmp_path / "other.ckpt").exists()


@pytest.mark.parametrize("is_terminal, seconds, lines", [(True, 30, 1), (False, 30, 1), (False, 0, 5)])
def test_progress_is_a_bar_in_a_terminal_and_a_line_now_and_then_in_a_log(
    tmp_path, capsys, monkeypatch, is_terminal, seconds, lines
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress_bar._Lines, "seconds_between_draws", seconds)
    trainer_in(tmp_path, max_epochs=2, enable_progress_bar=True).fit(Regression(), DATA, batches(4))
    printed = capsys.readouterr().err
    assert ("\r" in printed, printed.count("\n")) == (is_terminal, lines)
    assert all(part in printed.splitlines()[-1] for part in ("Epoch 1", "2/2", " loss=", "val_loss="))
