"""Each contender's way to run the workloads. A module here is imported only in its own worker process.

It defines `build(workload, variant) -> Runner` and `VERSION`, and raises `NotImplementedError` for a workload
that it does not take part in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Runner:
    call: Callable[..., Any]  # returns when the result is ready
    to_tensor: Callable[[np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Contender:
    module: str
    variant: str = ""
    environment: str = ""  # a virtual environment of its own, in the repository


OURS = "graphcell"
CONTENDERS = {
    OURS: Contender("run_cells", "graphcell"),
    "PyTorch": Contender("run_torch", "eager"),
    "torch.compile": Contender("run_torch", "compile"),
    "JAX": Contender("run_jax"),
    "MindSpore": Contender("run_cells", "mindspore", ".venv-mindspore"),
    "ORT": Contender("run_onnx"),
}
