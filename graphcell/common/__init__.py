"""MindSpore's import paths for tensors, dtypes, initializers and compilation. Nothing is defined here."""

from graphcell.common import api, dtype, initializer, parameter, tensor
from graphcell.common.api import jit, jit_class, ms_class, ms_function
from graphcell.common.dtype import *  # noqa: F403
from graphcell.common.parameter import Parameter, ParameterTuple
from graphcell.common.tensor import Tensor
from graphcell.tensor.random import get_seed, set_seed

__all__ = [
    "Parameter", "ParameterTuple", "Tensor", "api", "dtype", "get_seed", "initializer", "jit", "jit_class",
    "ms_class", "ms_function", "parameter", "set_seed", "tensor",
]  # fmt: skip
__all__ += dtype.__all__
