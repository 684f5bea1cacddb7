"""Checkpoints: a Cell's Parameters go in, and a safetensors or MindSpore `.ckpt` file comes out, and back.

Each format has a module that maps a file to named NumPy arrays. `matching` puts those into a net.
"""

from graphcell.exchange import export
from graphcell.train.serialization.errors import CheckpointError
from graphcell.train.serialization.loading import load_checkpoint
from graphcell.train.serialization.matching import load_param_into_net
from graphcell.train.serialization.merging import (
    build_searched_strategy,
    load_distributed_checkpoint,
    merge_sliced_parameter,
)
from graphcell.train.serialization.saving import save_checkpoint

__all__ = [
    "CheckpointError", "build_searched_strategy", "export", "load_checkpoint", "load_distributed_checkpoint",
    "load_param_into_net", "merge_sliced_parameter", "save_checkpoint",
]  # fmt: skip
