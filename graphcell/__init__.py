"""A deep-learning compiler with MindSpore's programming model. This module only gathers public names."""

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

__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "FallbackError", "Parameter", "ParameterTuple", "Tensor",
    "common", "context", "dtype", "explain", "get_seed", "grad", "is_compiled_with_cuda", "jit", "jit_class",
    "log", "ms_class", "ms_function", "nn", "ops", "parallel", "set_seed", "to_tensor", "value_and_grad",
]  # fmt: skip
__all__ += context.__all__
__all__ += dtype.__all__
