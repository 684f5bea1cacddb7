"""A deep-learning compiler with MindSpore's programming model. This module only gathers public names."""

import importlib as _importlib
import typing as _typing

from graphcell import common, context, log, nn, ops, parallel
from graphcell.common import dtype
from graphcell.common.dtype import *  # noqa: F403
from graphcell.common.dtype import bool as bool
from graphcell.context import *  # noqa: F403
from graphcell.frontend.errors import FallbackError
from graphcell.tensor.devices import CPUPlace, CUDAPinnedPlace, CUDAPlace, is_compiled_with_cuda
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.tensor.random import get_seed, set_seed
from graphcell.tensor.tensor import Tensor, to_tensor
from graphcell.transforms.classes import jit_class, ms_class
from graphcell.transforms.compiled import jit, ms_function
from graphcell.transforms.explain import explain
from graphcell.transforms.gradients import grad, value_and_grad

# Imported on first use, which keeps `import graphcell` quick.
_LATE_MODULES = {
    "amp": "train.amp",
    "communication": "communication",
    "dataset": "dataset",
    "models": "models",
    "train": "train",
}
_LATE_NAMES = {
    "DynamicLossScaleManager": "train.loss_scale_manager",
    "FixedLossScaleManager": "train.loss_scale_manager",
    "Model": "train",
    "Trainer": "train",
    "build_optimizers": "nn.optim.building",
    "export": "exchange",
    "from_dlpack": "tensor.dlpack",
    "jvp": "transforms.jacobians",
    "load_checkpoint": "train.serialization",
    "load_param_into_net": "train.serialization",
    "profile": "transforms.profiling",
    "register_optimizer": "nn.optim.building",
    "save_checkpoint": "train.serialization",
    "summary": "exchange",
    "vjp": "transforms.jacobians",
}

__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "FallbackError", "Parameter", "ParameterTuple", "Tensor",
    "common", "context", "dtype", "explain", "get_seed", "grad", "is_compiled_with_cuda", "jit", "jit_class",
    "log", "ms_class", "ms_function", "nn", "ops", "parallel", "set_seed", "to_tensor", "value_and_grad",
]  # fmt: skip
__all__ += context.__all__
__all__ += dtype.__all__
__all__ += [*_LATE_MODULES, *_LATE_NAMES]


def __getattr__(name: str) -> _typing.Any:
    if name in _LATE_MODULES:
        found = _importlib.import_module(f"graphcell.{_LATE_MODULES[name]}")
    elif name in _LATE_NAMES:
        found = getattr(_importlib.import_module(f"graphcell.{_LATE_NAMES[name]}"), name)
    else:
        raise AttributeError(f"module 'graphcell' has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
