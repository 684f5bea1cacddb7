"""A NumPy function as an operator, whose results are checked against the types that were declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitive import contents
from graphcell.tensor.arguments import to_dtype, to_shape
from graphcell.tensor.tensor import Tensor
from graphcell.tensor.user_primitives import PrimitiveWithInfer, described


class NumPyKernel(PrimitiveWithInfer):
    """What `ops.Custom` calls. A gradient that reaches it is an error: a `bprop` must have taken it."""

    def __init__(self, name: str, function: Callable[..., Any], out_shape: Any, out_dtype: Any) -> None:
        super().__init__(name)
        self.function, self.out_shape, self.out_dtype = function, out_shape, out_dtype

    def infer_shape(self, *shapes: Any) -> Any:
        return self.out_shape(*shapes) if callable(self.out_shape) else self.out_shape

    def infer_dtype(self, *types: Any) -> Any:
        is_rule = callable(self.out_dtype) and not isinstance(self.out_dtype, type)
        found = self.out_dtype(*types) if is_rule else self.out_dtype
        return tuple(map(to_dtype, found)) if isinstance(found, tuple | list) else to_dtype(found)

    def get_bprop(self) -> Any:
        raise RuntimeError(f"The Custom operator {self.name} has no gradient. Give it a `bprop`.")

    def __call__(self, *inputs: Any) -> Any:
        declared = self.__infer__(*map(described, inputs))
        # Copies, since the function may write to its arguments or keep them.
        results = self.function(*[contents(x._value).copy() if isinstance(x, Tensor) else x for x in inputs])
        if not isinstance(declared["dtype"], tuple):
            return _checked(results, declared["shape"], declared["dtype"])
        if not isinstance(results, tuple | list) or len(results) != len(declared["dtype"]):
            raise ValueError(f"the function must return {len(declared['dtype'])} arrays, as was declared")
        return tuple(
            _checked(*each) for each in zip(results, declared["shape"], declared["dtype"], strict=True)
        )


def _checked(result: Any, shape: Any, dtype: dtypes.DType) -> Tensor:
    """A result is cast within its kind, because NumPy widens floats so readily."""
    array = np.asarray(result)
    given = dtypes.from_numpy(array.dtype)
    if given.kind != dtype.kind and not (given.is_integer and dtype.is_integer):
        raise TypeError(f"the function returned {given.name}, but {dtype.name} was declared")
    if array.shape != to_shape(shape):
        raise ValueError(f"the function returned the shape {array.shape}, but {to_shape(shape)} was declared")
    return Tensor(array, dtype)
