"""Callbacks, in Lightning's style and in MindSpore's. `Trainer` and `Model` both take either."""

from graphcell.train.callback.base import Callback, LambdaCallback
from graphcell.train.callback.checkpoint_series import CheckpointConfig
from graphcell.train.callback.early_stopping import EarlyStopping
from graphcell.train.callback.learning_rates import LearningRateMonitor, LearningRateScheduler
from graphcell.train.callback.model_checkpoint import ModelCheckpoint
from graphcell.train.callback.progress_bar import ProgressBar
from graphcell.train.callback.reporting import History, LossMonitor, TimeMonitor
from graphcell.train.callback.run_context import RunContext

__all__ = [
    "Callback", "CheckpointConfig", "EarlyStopping", "History", "LambdaCallback", "LearningRateMonitor",
    "LearningRateScheduler", "LossMonitor", "ModelCheckpoint", "ProgressBar", "RunContext", "TimeMonitor",
]  # fmt: skip
