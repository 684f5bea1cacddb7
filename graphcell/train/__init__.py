"""Training loops: a Cell and data go in, trained weights, metrics and checkpoints come out.

`trainer` takes a call, `workers` starts processes if it needs them, and `session` runs the hooks around
`fit_loop` or `evaluation_loop`. `batch_loop` makes an epoch's steps, and `steps` holds the code that is
compiled. `model` is MindSpore's way in.
"""

from graphcell.nn import metrics as _metrics
from graphcell.nn.metrics import *  # noqa: F403
from graphcell.train import (
    amp,
    callback,
    dataset_helper,
    loss_scale_manager,
    lr_scheduler,
    model,
    serialization,
)
from graphcell.train.callback import *  # noqa: F403
from graphcell.train.csv_logger import CSVLogger
from graphcell.train.data_module import DataModule
from graphcell.train.dataset_helper import DatasetHelper
from graphcell.train.model import Model
from graphcell.train.serialization import (
    CheckpointError,
    build_searched_strategy,
    load_checkpoint,
    load_distributed_checkpoint,
    load_param_into_net,
    merge_sliced_parameter,
    save_checkpoint,
)
from graphcell.train.trainer import Trainer
from graphcell.train.training_cell import TrainingCell

__all__ = [
    "CSVLogger", "CheckpointError", "DataModule", "DatasetHelper", "Model", "Trainer", "TrainingCell", "amp",
    "build_searched_strategy", "callback", "dataset_helper", "load_checkpoint", "load_distributed_checkpoint",
    "load_param_into_net", "loss_scale_manager", "lr_scheduler", "merge_sliced_parameter", "model",
    "save_checkpoint", "serialization",
]  # fmt: skip
__all__ += callback.__all__
__all__ += _metrics.__all__
