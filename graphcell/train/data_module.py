"""Loaders that are kept apart from the model."""

from __future__ import annotations

from typing import Any

from graphcell.train.hooks import Hooks, declared, declared_for_batches


class DataHooks:
    """The hooks that a model and a DataModule both have. The DataModule's win."""

    prepare_data = declared("", "Downloads or writes files. It runs first, on one rank of each machine.")
    train_dataloader = declared("", "Gives an iterable of batches, or a list or dict of them to combine.")
    val_dataloader = test_dataloader = predict_dataloader = declared(
        "", "Gives an iterable of batches, or a list or dict of them to go through in turn."
    )
    on_before_batch_transfer = declared_for_batches(
        "batch dataloader_idx", "Gives the batch to use, from the loader's own."
    )
    transfer_batch_to_device = declared_for_batches(
        "batch device dataloader_idx", "Gives the batch to use, once its arrays are Tensors."
    )
    on_after_batch_transfer = declared_for_batches(
        "batch dataloader_idx", "Gives the batch to use, after `transfer_batch_to_device`."
    )


class DataModule(DataHooks):
    """Define any of `train_dataloader`, `val_dataloader`, `test_dataloader` and `predict_dataloader`.

    `prepare_data()` runs on one rank of each machine, then `setup(stage)` on every rank. A checkpoint keeps
    its `state_dict()`, if it has that and `load_state_dict`.
    """

    trainer: Any = None
    setup, teardown = Hooks.setup, Hooks.teardown
