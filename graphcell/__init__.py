"""A deep-learning compiler with MindSpore's programming model. This module only gathers public names."""

import typing as _typing

from graphcell import common, context, log, nn, ops, parallel
from graphcell.common import dtype
from graphcell.common.dtype import *  # noqa: F403
from graphcell.common.dtype import bool as bool
from graphcell.context import *  # noqa: F403
from graphcell.frontend.errors import FallbackError
from graphcell.late import on_first_use as _on_first_use
from graphcell.tensor.devices import CPUPlace, CUDAPinnedPlace, CUDAPlace, is_compiled_with_cuda
from graphcell.tensor.parameter import Parameter, ParameterTuple
from graphcell.tensor.random import get_seed, set_seed
from graphcell.tensor.tensor import Tensor, to_tensor
from graphcell.transforms.classes import jit_class, ms_class
from graphcell.transforms.compiled import jit, ms_function
from graphcell.transforms.explain import explain
from graphcell.transforms.gradients import grad, value_and_grad
from graphcell.transforms.jacobians import jvp, vjp

if _typing.TYPE_CHECKING:
    from graphcell import amp, communication, dataset, models, train
    from graphcell.exchange import export, from_dlpack, summary
    from graphcell.nn.optim.building import build_optimizers, register_optimizer
    from graphcell.train import Model, Trainer
    from graphcell.train.loss_scale_manager import DynamicLossScaleManager, FixedLossScaleManager
    from graphcell.train.serialization import (
        build_searched_strategy,
        load_checkpoint,
        load_distributed_checkpoint,
        load_param_into_net,
        merge_sliced_parameter,
        save_checkpoint,
    )
    from graphcell.transforms.profiling import profile
else:
    __getattr__ = _on_first_use(
        __name__,
        {name: name for name in ("amp", "communication", "dataset", "models", "train")}
        | dict.fromkeys(("export", "from_dlpack", "summary"), "exchange")
        | dict.fromkeys(("build_optimizers", "register_optimizer"), "nn.optim.building")
        | dict.fromkeys(("Model", "Trainer"), "train")
        | dict.fromkeys(("load_checkpoint", "load_param_into_net", "save_checkpoint"), "train.serialization")
        | dict.fromkeys(
            ("build_searched_strategy", "load_distributed_checkpoint", "merge_sliced_parameter"),
            "train.serialization",
        )
        | dict.fromkeys(("DynamicLossScaleManager", "FixedLossScaleManager"), "train.loss_scale_manager")
        | {"profile": "transforms.profiling"},
    )

__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "DynamicLossScaleManager", "FallbackError",
    "FixedLossScaleManager", "Model", "Parameter", "ParameterTuple", "Tensor", "Trainer", "amp",
    "build_optimizers", "build_searched_strategy", "common", "communication", "context", "dataset", "dtype",
    "explain", "export", "from_dlpack", "get_seed", "grad", "is_compiled_with_cuda", "jit", "jit_class",
    "jvp", "load_checkpoint", "load_distributed_checkpoint", "load_param_into_net", "log",
    "merge_sliced_parameter", "models", "ms_class", "ms_function", "nn", "ops", "parallel", "profile",
    "register_optimizer", "save_checkpoint", "set_seed", "summary", "to_tensor", "train", "value_and_grad",
    "vjp",
]  # fmt: skip
__all__ += context.__all__
__all__ += dtype.__all__


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
