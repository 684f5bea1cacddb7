"""The run that `trainer_v1.ckpt` was saved from, with some of everything that the format holds.

`python -m tests.train.stored_run FILE` saves it in the present format. A released sample is never replaced.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import graphcell as gc
from graphcell.train import EarlyStopping, ModelCheckpoint, lr_scheduler
from tests.train.regression import Regression, batches, samples, trainer_in

PLAIN_DATA = {
    1: (2, {"a"}),
    "array": np.arange(3),
    "tensor": gc.Tensor([1.5]),
    "nested": [None, float("inf"), True],
    "others": [np.float32(0.1), b"\0raw", Path("a/b"), gc.float16, argparse.Namespace(rate=0.5)],
}


class Stored(Regression):
    def __init__(self, gamma=0.9):
        super().__init__()
        self.save_hyperparameters()

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = lr_scheduler.ExponentialLR(optimizer, self.hparams.gamma)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["extra"] = PLAIN_DATA

    def on_load_checkpoint(self, checkpoint):
        self.extra = checkpoint["extra"]


def fitted(folder, model, path=None):
    """Two epochs of six batches, with an update after every two."""
    data = gc.dataset.NumpySlicesDataset(samples(24), ["x", "y"], shuffle=False).batch(4)
    callbacks = [EarlyStopping("val_loss"), ModelCheckpoint(monitor="val_loss")]
    trainer = trainer_in(folder, max_epochs=2, accumulate_grad_batches=2, callbacks=callbacks)
    trainer.fit(model, data, batches(4), ckpt_path=path)
    return trainer


class _Saving(Stored):
    def on_train_batch_end(self, outputs, batch, batch_idx):
        if (self.current_epoch, batch_idx) == (1, 2):
            self.trainer.save_checkpoint(sys.argv[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="run") as scratch:
        fitted(scratch, _Saving())
