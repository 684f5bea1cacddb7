"""A run that depends on every kind of state. `python -m tests.train.noisy FOLDER` resumes it to its end."""

import random
import sys

import numpy as np

import graphcell as gc
from graphcell import nn
from graphcell.train import Callback, ModelCheckpoint, TrainingCell, lr_scheduler
from tests.train.regression import samples, trainer_in


class Shuffling:
    """It draws from its own generator as a pass begins, and from the global ones for each batch."""

    def __init__(self, count=20):
        self.count, self.rng = count, np.random.default_rng(1)

    def __iter__(self):
        x, y = samples(self.count)
        for rows in self.rng.permutation(self.count).reshape(-1, 4):
            yield x[rows] + np.float32(np.random.rand() + random.random()) / 10, y[rows]


class Noisy(TrainingCell):
    def __init__(self):
        super().__init__()
        gc.set_seed(0)
        random.seed(0)
        self.net = nn.SequentialCell(nn.Dense(3, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.3), nn.Dense(4, 1))

    def training_step(self, batch, batch_idx):
        loss = ((self.net(batch[0])[:, 0] - batch[1]) ** 2).mean()
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", ((self.net(batch[0])[:, 0] - batch[1]) ** 2).mean())

    def on_train_epoch_start(self):
        self.optimizers().param_groups[0]["lr"] *= 0.99 + np.random.rand() / 100

    def configure_optimizers(self):
        optimizer = nn.Adam(self.trainable_params(), 0.05)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=0, threshold=0.2)
        return [optimizer], [
            {"scheduler": lr_scheduler.StepLR(optimizer, 2, 0.97), "interval": "step"},
            {"scheduler": plateau, "monitor": "loss"},
        ]


class Summing(Callback):
    total = 0.0

    def on_validation_end(self, trainer, model):
        self.total += trainer.callback_metrics["val_loss"]

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def ending(folder, loader=Shuffling, path=None, callbacks=(), **options):
    """Everything that the run has come to, as bytes."""
    model, summing = Noisy(), Summing()
    trainer = trainer_in(folder, **{"max_epochs": 3, "callbacks": [summing, *callbacks]} | options)
    trainer.fit(model, loader(), Shuffling(8), ckpt_path=path)
    numbers = [summing.total, trainer.global_step, trainer.callback_metrics["loss"]]
    return b"".join(np.asarray(each).tobytes() for each in (*model.get_parameters(), numbers))


def resumed_to_the_end(folder, callbacks=()):
    saver = ModelCheckpoint(dirpath=folder, every_n_train_steps=1, save_last=True)
    return ending(folder, path="last", callbacks=[saver, *callbacks], max_epochs=8)


class Announcing(Callback):
    def on_save_checkpoint(self, trainer, model, checkpoint):
        checkpoint["ballast"] = np.zeros(2**18)  # so that saving takes most of the time
        print("saving", flush=True)


if __name__ == "__main__":
    print(resumed_to_the_end(sys.argv[1], [Announcing()]).hex())
