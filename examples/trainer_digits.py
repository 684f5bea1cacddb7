"""Train a classifier of scikit-learn's 8×8 digits with the Trainer. The model is the same in each case.

    python examples/trainer_digits.py                              # one process
    python examples/trainer_digits.py --processes 2                # two, which the Trainer starts
    mpiexec -n 8 -hosts a,b python examples/trainer_digits.py      # a cluster: see trainer_digits.sbatch

Kill it at any moment and add --resume: it goes on from its last checkpoint.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import graphcell as gc
from graphcell import nn
from graphcell.dataset import NumpySlicesDataset
from graphcell.train import EarlyStopping, ModelCheckpoint, TrainingCell, lr_scheduler

BATCH = 64  # over all the ranks


class Classifier(TrainingCell):
    def __init__(self, width=128, rate=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.SequentialCell(
            nn.Dense(64, width, activation="relu"), nn.Dropout(p=0.1), nn.Dense(width, 10)
        )
        self.loss_fn = nn.CrossEntropyLoss()

    def construct(self, images):
        return self.net(images)

    def training_step(self, batch, batch_idx):
        images, labels = batch
        loss = self.loss_fn(self(images), labels)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        self.log("val_accuracy", (self(images).argmax(1) == labels).astype(gc.float32).mean(), prog_bar=True)

    def configure_optimizers(self):
        optimizer = nn.Adam(self.trainable_params(), self.hparams.rate)
        return [optimizer], [lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]


def datasets(batch_size):
    """Three quarters to train on, and one to validate."""
    images, labels = load_digits(return_X_y=True)
    images, held_out = (images / 16).astype(np.float32), np.arange(len(labels)) % 4 == 0
    return [
        NumpySlicesDataset((images[rows], labels[rows]), ["image", "label"], shuffle=shuffle).batch(
            batch_size
        )
        for rows, shuffle in ((~held_out, True), (held_out, False))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--folder", default="runs")
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()

    gc.set_seed(0)
    saver = ModelCheckpoint(monitor="val_accuracy", save_last=True)
    trainer = gc.Trainer(
        default_root_dir=options.folder,
        max_epochs=options.epochs,
        num_processes=options.processes,
        callbacks=[saver, EarlyStopping("val_accuracy", patience=8)],
    )
    loaders = datasets(max(1, BATCH // trainer.world_size))
    trainer.fit(Classifier(), *loaders, ckpt_path="last" if options.resume else None)
    if trainer.is_global_zero:
        print(f"The best accuracy is {saver.best_model_score:.1%}, in {saver.best_model_path}")


if __name__ == "__main__":
    main()
