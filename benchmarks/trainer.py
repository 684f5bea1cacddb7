"""The Trainer against a bare loop, and two of its ranks against PyTorch's DDP.

"arrays" and "tensors" race the bare loop on batches of that kind. "lenet" and "mlp" race DDP.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import graphcell as gc
from benchmarks.contenders import OURS, cells
from benchmarks.harness import require_agreement
from graphcell import Tensor, nn
from graphcell.parallel.job import current_job
from graphcell.train import Callback, TrainingCell
from graphcell.transforms.launching import launch

RATE, MOMENTUM = 0.01, 0.9
RANKS = 2
BATCH_KINDS = {"arrays": np.asarray, "tensors": Tensor}
TURN = 25  # steps of the bare loop in a row
MNIST_STEPS = 938  # in one epoch, at 64 images each
BATCH_SHAPES = {"lenet": (64, 1, 28, 28), "mlp": (128, 784)}  # on each rank
CHECKED_STEPS = 5  # after which both libraries must have the same weights


class Classifier(TrainingCell):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.net, self.loss_fn = getattr(cells, name)(), nn.CrossEntropyLoss()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.loss_fn(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True, on_epoch=True)
        return loss

    def configure_optimizers(self) -> nn.Optimizer:
        return nn.SGD(self.trainable_params(), RATE, momentum=MOMENTUM)


class Stopwatch(Callback):
    """Times each epoch, up to the start of the next. `between` runs off the clock."""

    def __init__(self, between: Callable[[], None] = lambda: None) -> None:
        self.seconds: list[float] = []
        self._between, self._start = between, 0.0

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        if self._start:
            self.on_train_end(trainer, model)
        self._between()
        self._start = time.perf_counter()

    def on_train_end(self, trainer: Any, model: Any) -> None:
        self.seconds.append(time.perf_counter() - self._start)


def batches_of(name: str, count: int) -> list[Any]:
    rng, shape = np.random.default_rng(0), BATCH_SHAPES[name]
    return [(rng.standard_normal(shape, np.float32), rng.integers(0, 10, shape[0])) for _ in range(count)]


class Interleaving:
    """A loader that also runs the bare loop, a few steps at a time, so that both meet the same machine."""

    def __init__(self, data: list[Any], step: nn.Cell) -> None:
        self.seconds: list[float] = []  # of the bare loop, in each epoch
        self._data, self._step = data, step

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        self.seconds.append(0.0)
        for first in range(0, len(self), TURN):
            turn, start = self._data[first : first + TURN], time.perf_counter()
            for images, labels in turn:
                if isinstance(images, np.ndarray):
                    images, labels = Tensor(images), Tensor(labels)
                self._step(images, labels)
            self.seconds[-1] += time.perf_counter() - start
            yield from turn


def overhead(rounds: int, convert: Callable[[np.ndarray], Any], steps: int = MNIST_STEPS) -> None:
    """The Trainer has its defaults: a progress bar, the CSV file, and a checkpoint after each epoch."""
    data = [(convert(images), convert(labels)) for images, labels in batches_of("lenet", 67)]
    bare, model, watch = Classifier("lenet"), Classifier("lenet"), Stopwatch()
    step = nn.TrainOneStepCell(nn.WithLossCell(bare.net, bare.loss_fn), bare.configure_optimizers())
    loader = Interleaving([data[index % len(data)] for index in range(steps)], step.set_train())
    with tempfile.TemporaryDirectory() as folder:
        gc.Trainer(default_root_dir=folder, max_epochs=rounds + 1, callbacks=[watch]).fit(model, loader)
    require_agreement({OURS: _weights(model), "bare loop": _weights(bare)})
    pairs = [(both - theirs, theirs) for both, theirs in zip(watch.seconds, loader.seconds)][1:]  # 0 compiles
    added = sorted(ours / theirs - 1 for ours, theirs in pairs)
    ours, theirs = (statistics.median(seconds) / steps * 1e3 for seconds in zip(*pairs))
    print(
        f"lenet on {type(data[0][0]).__name__}: bare loop {theirs:.3f} ms a step, Trainer {ours:.3f}. "
        f"It adds {statistics.median(added):+.1%} (rounds from {added[0]:+.1%} to {added[-1]:+.1%})."
    )


def _weights(model: Classifier) -> np.ndarray:
    return np.concatenate([weight.asnumpy().ravel() for weight in model.trainable_params()])


def _race_ddp(name: str, rounds: int, steps: int, folder: str) -> tuple[float, float]:
    """Runs on each rank, in which both libraries take turns. Gives the seconds of our step and of theirs."""
    import torch

    from benchmarks.contenders import torch_modules

    folder = current_job().broadcast(folder)  # under mpiexec, each rank has made one
    model, data = Classifier(name), batches_of(name, steps * RANKS)
    options = {"enable_progress_bar": False, "enable_checkpointing": False, "default_root_dir": folder}
    rank = current_job().rank
    torch.set_num_threads(int(os.environ["GRAPHCELL_NUM_THREADS"]))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    net = getattr(torch_modules, name)()
    ddp = torch.nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer, torch_seconds = torch.optim.SGD(net.parameters(), RATE, MOMENTUM, fused=True), []

    def torch_epoch(count: int = steps) -> None:
        start = time.perf_counter()
        for images, labels in data[rank::RANKS][:count]:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                ddp(torch.from_numpy(images)), torch.from_numpy(labels)
            ).backward()
            optimizer.step()
        torch_seconds.append(time.perf_counter() - start)

    class Checking(Callback):
        def on_train_batch_end(self, trainer: Any, *step: Any) -> None:
            if trainer.global_step == CHECKED_STEPS:
                torch_epoch(CHECKED_STEPS)
                theirs = torch.cat([weight.detach().ravel() for weight in net.parameters()])
                require_agreement({OURS: _weights(model), "PyTorch": theirs.numpy()})

    watch = Stopwatch(lambda: torch_epoch() if watch.seconds else None)
    gc.Trainer(max_epochs=rounds + 1, callbacks=[watch, Checking()], **options).fit(model, data)
    torch.distributed.destroy_process_group()
    return statistics.median(watch.seconds[1:]) / steps, statistics.median(torch_seconds[1:]) / steps


def ranks(name: str, rounds: int, steps: int = 40) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = launch(_race_ddp, RANKS, (name, rounds, steps, folder))[0]
    if current_job().rank:
        return
    print(
        f"{name} on {RANKS} ranks: Trainer {ours * 1e3:.3f} ms a step, "
        f"PyTorch DDP (gloo) {theirs * 1e3:.3f} ms, {theirs / ours:.2f}x."
    )


def main() -> None:
    names = [*BATCH_KINDS, *BATCH_SHAPES]
    parser = argparse.ArgumentParser("python -m benchmarks.trainer", description=__doc__)
    parser.add_argument("name", nargs="?", choices=names, help="default: all")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    gc.set_context(strict=True)
    for name in [options.name] if options.name else names:
        if name in BATCH_KINDS:
            overhead(options.rounds, BATCH_KINDS[name])
        else:
            ranks(name, options.rounds)


if __name__ == "__main__":
    main()
