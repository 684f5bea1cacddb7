"""The compiled training step."""

import collections
import dataclasses

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn
from graphcell.frontend.dispatch import Recording, setting
from graphcell.train import Callback, TrainingCell
from tests.train.regression import (
    RATE,
    START,
    Regression,
    assert_weight,
    batches,
    descended,
    gradient_of,
    loss_of,
    samples,
    trainer_in,
)


def test_a_step_is_one_graph_that_is_compiled_once(tmp_path, strict):
    class Logging(Regression):
        def __init__(self, gain=1.0):
            super().__init__()
            self.save_hyperparameters()

        def training_step(self, batch, batch_idx):
            loss = self.loss(batch) * self.hparams.gain
            self.log_dict({"loss": loss, "index": batch_idx, "late": loss * batch_idx}, prog_bar=True)
            self.log("first", self.weight[0])
            self.log("number", loss.item())
            self.log("rate", self.optimizers().param_groups[0]["lr"])
            return {"loss": loss, "other": 1}

    model, data, recording = Logging(), batches(24), Recording()
    trainer = trainer_in(tmp_path, max_epochs=2, gradient_clip_val=100)
    with setting(recording=recording):
        trainer.fit(model, data)
    assert len(recording.segments) == 12
    assert len(set(recording.segments)) == 1
    assert_weight(model, descended(data * 2))
    before = descended((data * 2)[:-1])
    loss = loss_of(before, *data[-1])
    expected = {"loss": loss, "number": loss, "rate": RATE, "index": 5, "late": 5 * loss, "first": before[0]}
    assert trainer.callback_metrics == pytest.approx(expected, rel=1e-3)


def test_a_step_that_branches_on_its_counters_is_not_compiled_for_each_value(tmp_path, strict):
    class Alternating(Regression):
        def training_step(self, batch, batch_idx):
            self.log("position", self.global_step + 100 * self.current_epoch)
            return self.loss(batch) if batch_idx % 2 == 0 else None

    model, data, recording = Alternating(), batches(40), Recording()
    trainer = trainer_in(tmp_path, max_epochs=3)
    with setting(recording=recording):
        trainer.fit(model, data)
    assert_weight(model, descended(data[::2] * 3))
    assert trainer.callback_metrics["position"] == 229
    assert max(site.compilations for site in recording.sites) <= 6


def test_a_step_may_use_what_lightning_programs_read_from_the_model(tmp_path, strict):
    class Reading(Regression):
        def training_step(self, batch, batch_idx):
            loss = self.loss([part.to(self.device) for part in batch])
            self.log("epochs", self.trainer.max_epochs + self.global_rank, on_step=False, on_epoch=True)
            self.losses.append(loss.detach())
            self.print("step", batch_idx)
            return loss

    model, trainer = Reading(), trainer_in(tmp_path)
    model.losses = []
    trainer.fit(model, batches(8))
    assert_weight(model, descended(batches(8)))
    assert len(model.losses) == 2 and trainer.callback_metrics == {"epochs": 1}


def test_a_step_may_fall_back_to_python(tmp_path):
    class Peeking(Regression):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            self.log("median", float(np.median(batch[1].asnumpy())))
            if loss > 1e9:
                self.log("never", loss)
            return loss

    model, data, trainer = Peeking(), batches(12), trainer_in(tmp_path)
    trainer.fit(model, data)
    assert_weight(model, descended(data))
    assert trainer.callback_metrics == {"median": pytest.approx(np.median(data[-1][1]))}


@pytest.mark.parametrize("length_is_known", [True, False])
def test_accumulation_and_clipping_by_norm(tmp_path, strict, length_is_known):
    model, data = Regression(), batches(20)
    trainer = trainer_in(tmp_path, accumulate_grad_batches=2, gradient_clip_val=4.0)
    trainer.fit(model, data if length_is_known else iter(data))
    assert_weight(model, descended(data, 2, change=lambda g: g * min(1, 4 / np.linalg.norm(g))))
    assert trainer.global_step == 3


def test_clipping_by_value(tmp_path, eager):
    model, data = Regression(), batches(12)
    trainer_in(tmp_path, gradient_clip_val=0.5, gradient_clip_algorithm="value").fit(model, data)
    assert_weight(model, descended(data, change=lambda g: g.clip(-0.5, 0.5)))


def test_accumulated_gradients_are_applied_when_the_last_batch_is_skipped(tmp_path, eager):
    class Skipping(Regression):
        def training_step(self, batch, batch_idx):
            return self.loss(batch) if batch_idx == 0 else None

    model, data = Skipping(), batches(16)
    trainer_in(tmp_path, accumulate_grad_batches=2).fit(model, data)
    assert_weight(model, START - RATE * gradient_of(START, *data[0]) / 2)


def test_a_step_that_forgets_to_return_its_loss_is_warned_of(tmp_path, eager):
    class Forgetful(Regression):
        def training_step(self, batch, batch_idx):
            self.loss(batch)

    with pytest.warns(UserWarning, match="returned None for every batch"):
        trainer_in(tmp_path).fit(Forgetful(), batches(8))


class Pair(TrainingCell):
    """The loss is (a·b − 1)², and each factor has its own optimizer."""

    def __init__(self):
        super().__init__()
        self.a, self.b = Parameter(Tensor(2.0)), Parameter(Tensor(3.0))

    def training_step(self, batch, batch_idx):
        return (self.a * self.b - 1) ** 2

    def configure_optimizers(self):
        return [nn.SGD([self.a], 0.01), nn.SGD([self.b], 0.02)]


class TakingTurns(Pair):
    def training_step(self, batch, batch_idx, optimizer_idx):
        self.log(f"loss{optimizer_idx}", loss := (self.a * self.b - 1) ** 2)
        return loss


class WithFrequencies(TakingTurns):
    def configure_optimizers(self):
        first, second = super().configure_optimizers()
        return {"optimizer": first, "frequency": 2}, {"optimizer": second, "frequency": 1}


class Manual(Pair):
    automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer(gc.grad(lambda: (self.a * self.b - 1) ** 2, None, optimizer.parameters)())


@pytest.mark.parametrize(
    "kind, updates",
    [(Pair, ["ab"] * 4), (TakingTurns, "ab" * 4), (WithFrequencies, "aaba"), (Manual, "ab" * 4)],
)
def test_several_optimizers(tmp_path, strict, kind, updates):
    a, b = 2.0, 3.0
    for names in updates:
        slope = 2 * (a * b - 1)
        a, b = a - 0.01 * slope * b * ("a" in names), b - 0.02 * slope * a * ("b" in names)
    model = kind()
    trainer_in(tmp_path).fit(model, range(4))
    assert [float(model.a), float(model.b)] == pytest.approx([a, b])


def test_what_hooks_do_to_the_model_reaches_the_compiled_step(tmp_path, strict):
    class Meddling(Callback):
        def on_train_epoch_start(self, trainer, model):
            model.weight.requires_grad = trainer.current_epoch != 1
            model.gain = 1.0 + (trainer.current_epoch == 2)

        def on_after_backward(self, trainer, model):
            super().on_after_backward(trainer, model)
            model.backward_passes += 1

    class Scaled(Regression):
        backward_passes = 0

        def training_step(self, batch, batch_idx):
            return self.loss(batch) * self.gain

        def configure_optimizers(self):
            return nn.SGD([self.weight], RATE, weight_decay=0.5)

    model, (batch,) = Scaled(), batches(4)
    trainer_in(tmp_path, max_epochs=3, callbacks=Meddling()).fit(model, [batch])
    first = START - RATE * (gradient_of(START, *batch) + 0.5 * START)
    assert_weight(model, first - RATE * (2 * gradient_of(first, *batch) + 0.5 * first))
    assert model.backward_passes == 3


Named = collections.namedtuple("Named", "x y")


@dataclasses.dataclass(frozen=True)
class Record:
    x: object
    y: object


@pytest.mark.parametrize(
    "pack, unpack",
    [
        (lambda x, y: {"x": x, "more": [y, f"name {y[0]}"]}, lambda batch: (batch["x"], batch["more"][0])),
        (lambda x, y: Named(Tensor(x), y), lambda batch: (batch.x, batch.y)),
        (Record, lambda batch: (batch.x, batch.y)),
        (lambda x, y: np.c_[x, y], lambda batch: (batch[:, :3], batch[:, 3])),
    ],
)
def test_batches_of_any_form(tmp_path, strict, pack, unpack):
    class Unpacking(Regression):
        def training_step(self, batch, batch_idx):
            return self.loss(unpack(batch))

    model, data = Unpacking(), batches(12)
    trainer_in(tmp_path).fit(model, [pack(*batch) for batch in data])
    assert_weight(model, descended(data))


@pytest.mark.parametrize("precision", [16, "bf16"])
def test_mixed_precision_trains_float32_weights(tmp_path, strict, precision):
    class Dense(Regression):
        def __init__(self):
            TrainingCell.__init__(self)
            self.layer = nn.Dense(3, 1, Tensor(START[None]), has_bias=False)

        def construct(self, x):
            return self.layer(x)[:, 0]

    model = Dense()
    trainer_in(tmp_path, precision=precision, max_epochs=8).fit(model, batches(32))
    assert model.layer.weight.dtype is gc.float32
    weight, (x, y) = model.layer.weight.asnumpy()[0], samples(32)
    assert loss_of(weight, x, y) < 0.05
    assert 1e-6 < np.abs(weight - descended(batches(32) * 8)).max() < 0.05
    np.testing.assert_allclose(model(Tensor(x)).asnumpy(), x @ weight, atol=1e-5)


@pytest.mark.parametrize(
    "result, error, message",
    [
        (lambda loss: {"value": loss}, KeyError, "needs the key 'loss'"),
        (lambda loss: (loss, loss), TypeError, "not tuple"),
        (lambda loss: loss * Tensor([1.0, 2.0]), ValueError, r"shape \(2,\)"),
    ],
)
def test_a_result_that_is_no_loss_is_refused(tmp_path, result, error, message):
    class Wrong(Regression):
        def training_step(self, batch, batch_idx):
            return result(self.loss(batch))

    model = Wrong()
    with pytest.raises(error, match=message):
        trainer_in(tmp_path).fit(model, batches(4))
    assert_weight(model, START)
