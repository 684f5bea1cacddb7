"""Several real processes, and GPUs on the emulator."""

import os
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell import nn
from graphcell.frontend.dispatch import Recording, setting
from graphcell.train import EarlyStopping, ModelCheckpoint
from graphcell.transforms.launching import launch
from tests.train.noisy import Shuffling, ending
from tests.train.regression import (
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


def reporting_model(folder, device="cpu"):
    class Reporting(Regression):
        def on_fit_start(self):
            assert self.trainer.get_model() is self
            assert str(self.device) == f"Place({device.format(self.local_rank)})"
            with open(folder / "hooks", "a") as file:
                print(self.global_rank, os.getpid(), file=file)

        def on_fit_end(self):
            assert self.trainer.get_model() is self

    return Reporting()


def test_two_workers_give_the_weights_and_metrics_of_one_process_on_uneven_data(tmp_path, strict):
    model, saver = reporting_model(tmp_path), ModelCheckpoint(monitor="val_loss", save_last=True)
    trainer = trainer_in(tmp_path, accelerator="ddp_cpu", num_processes=2, max_epochs=2, callbacks=[saver])
    trainer.fit(model, batches(19), batches(9, seed=1))

    joined = batches(19, size=8)
    assert_weight(model, descended(joined * 2))
    losses = [loss_of(descended(joined + joined[:i]), *batch) for i, batch in enumerate(joined)]
    assert trainer.callback_metrics["train_loss_epoch"] == pytest.approx(
        np.average(losses, weights=[8, 8, 3]), 1e-4
    )
    assert saver.best_model_score == pytest.approx(loss_of(descended(joined * 2), *samples(9, 1)), 1e-4)
    ranks, pids = zip(*sorted(line.split() for line in (tmp_path / "hooks").read_text().splitlines()))
    assert ranks == ("0", "1") and len({*pids, str(os.getpid())}) == 3
    assert trainer.get_model() is model and trainer.global_step == 6
    files = sorted(path.name for path in (tmp_path / "lightning_logs").rglob("*.*"))
    assert files == ["epoch=1-step=6.ckpt", "last.ckpt", "metrics.csv"]
    assert [row["epoch"] for row in rows_of(trainer) if "val_loss" in row] == [0, 1]


def test_four_ranks_of_a_job(tmp_path):
    def work():
        found = {}
        model, recording = Regression(), Recording()
        model.weight.set_data(gc.Tensor(START + trainer_in(tmp_path).global_rank))
        with setting(recording=recording):
            trainer_in(tmp_path, accumulate_grad_batches=2).fit(model, iter(batches(36, size=2)))
        found["accumulated"], found["calls"] = model.weight.asnumpy(), len(recording.segments)

        gc.set_context(mode=gc.PYNATIVE_MODE)
        model, dataset = Regression(), gc.dataset.NumpySlicesDataset(samples(18), ["x", "y"], shuffle=False)
        trainer = trainer_in(tmp_path)
        trainer.fit(model, dataset.batch(2))
        found["dataset"] = model.weight.asnumpy()
        found["validated"] = trainer.validate(Regression(), batches(7), verbose=False)
        found["predicted"] = np.concatenate(trainer.predict(Regression(), [x for x, _ in batches(21)]))

        model, trainer = Regression(), trainer_in(tmp_path, max_epochs=9)
        model.on_train_batch_end = lambda *args: setattr(trainer, "should_stop", trainer.global_rank == 2)
        trainer.fit(model, batches(64))
        return found | {"stopped at": trainer.global_step}

    results = launch(work, 4)
    # One native call for each step, and one for the update that the end of the data brings on.
    assert [found["calls"] for found in results] == [6, 6, 5, 5]
    for found in results:
        np.testing.assert_allclose(found["accumulated"], descended(batches(36, size=8), 2), rtol=2e-5)
        np.testing.assert_allclose(found["dataset"], descended(batches(18, size=8)), rtol=2e-5)
        np.testing.assert_allclose(found["predicted"], samples(21)[0] @ START, rtol=1e-5, atol=1e-6)
        assert found["validated"] == [{"val_loss": pytest.approx(loss_of(START, *samples(7)))}]
        assert found["stopped at"] == 1


def test_two_ranks_resume_bit_for_bit(tmp_path, eager):
    def work():
        saver = ModelCheckpoint(dirpath=tmp_path, every_n_train_steps=1, save_top_k=-1)
        stopper = EarlyStopping("val_loss", patience=9)
        expected = ending(tmp_path, Shuffling, callbacks=[saver, stopper], max_epochs=2)
        return [ending(tmp_path, Shuffling, path, max_epochs=2) == expected for path in saver.best_k_models]

    assert launch(work, 2) == [[True] * 6] * 2


def test_a_sharded_plan_gives_the_weights_of_one_process(tmp_path):
    class Wide(Regression):
        def __init__(self):
            super().__init__()
            self.weight = gc.Parameter(gc.Tensor(np.c_[START, START] / 2))
            self.matmul = gc.ops.MatMul().shard(((1, 1), (1, 2)))

        def construct(self, x):
            return self.matmul(x, self.weight).sum(1)

    def fitted(steps, path=None):
        series = [ModelCheckpoint(prefix="net", directory=tmp_path)] if path else []
        model, trainer = Wide(), trainer_in(tmp_path, max_steps=steps, callbacks=series)
        trainer.fit(model, batches(16), batches(4), ckpt_path=path)
        return model.weight.asnumpy(), trainer

    def work():
        gc.set_auto_parallel_context(parallel_mode="semi_auto_parallel", device_num=2, full_batch=True)
        return fitted(4, fitted(2)[1].checkpoint_callback.best_model_path)[0]

    found = [*launch(work, 2), gc.load_checkpoint(tmp_path / "net-1_4.ckpt")["weight"].asnumpy()]
    np.testing.assert_allclose(found, [fitted(4)[0]] * 3, rtol=2e-5)
    with pytest.warns(UserWarning, match="runs in the simulator"):
        try:
            np.testing.assert_allclose(work(), found[0], rtol=2e-5)
        finally:
            gc.reset_auto_parallel_context()


def test_the_caller_gets_layers_that_setup_made_and_a_state_to_save(tmp_path, eager):
    class Late(Regression):
        def setup(self, stage):
            self.extra = nn.Dense(1, 1, "ones")

    model, trainer = Late(), trainer_in(tmp_path, devices=2, strategy="ddp")
    trainer.fit(model, batches(16))
    assert model.extra.weight.tolist() == [[1]]
    trainer.save_checkpoint(tmp_path / "after.ckpt")
    alone = Late()
    trainer_in(tmp_path, max_epochs=2).fit(alone, batches(16, size=8), ckpt_path=tmp_path / "after.ckpt")
    assert_weight(alone, descended(batches(16, size=8) * 2))


def test_a_ranks_exception_reaches_the_caller(tmp_path, eager):
    class Failing(Regression):
        def on_train_batch_start(self, batch, batch_idx):
            if self.global_rank == 1:
                raise LookupError("only here")

    with pytest.raises(LookupError, match="only here"):
        trainer_in(tmp_path, accelerator="ddp_cpu", num_processes=2).fit(Failing(), batches(16))


@pytest.mark.parametrize("gpus, accelerator", [(1, None), (1, "ddp"), (2, "ddp_spawn")])
def test_gpus_on_the_emulator(tmp_path, monkeypatch, strict, gpus, accelerator):
    monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR", "1")
    model, trainer = (
        reporting_model(tmp_path, "gpu:{}"),
        trainer_in(tmp_path, gpus=gpus, accelerator=accelerator),
    )
    trainer.fit(model, batches(12), batches(4))
    expected = descended(batches(12, size=4 * gpus))
    assert_weight(model, expected)
    assert trainer.callback_metrics["val_loss"] == pytest.approx(loss_of(expected, *samples(4)), 1e-4)
    assert str(model.device) == "Place(cpu)" and gc.get_context("device_target") == "CPU"
    assert len(Path(tmp_path, "hooks").read_text().splitlines()) == gpus
