"""Loaders that are kept apart from the model."""

from __future__ import annotations

from typing import Any

from graphcell.train.hooks import ignored


class DataModule:
    """Define any of `train_dataloader`, `val_dataloader`, `test_dataloader` and `predict_dataloader`.

    `prepare_data()` runs on one rank of each machine, then `setup(stage)` on every rank.
    """

    trainer: Any = None
    prepare_data = setup = teardown = ignored
    train_dataloader = val_dataloader = test_dataloader = predict_dataloader = ignored
