"""Users' own operators, from functions. Compiled code parses all of this but the NumPy kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.frontend.protocol import is_taking_gradient
from graphcell.tensor.arguments import to_choice
from graphcell.tensor.numpy_kernels import NumPyKernel
from graphcell.transforms.gradients import call_with_bprop


class Custom:
    """An operator from a function, with `bprop(*inputs, out, dout)` as its gradient.

    With `func_type="pyfunc"`, `func` takes and returns NumPy arrays. `out_shape` and `out_dtype` declare
    its result, or a tuple of results: as values, or as functions of the inputs' shapes and dtypes. With
    "tensor", `func` is written over Tensors, compiles like any other code, and needs no `bprop`. By
    default it is "pyfunc" if `out_shape` is given.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        out_shape: Any = None,
        out_dtype: Any = None,
        func_type: str | None = None,
        bprop: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(func) or not (bprop is None or callable(bprop)):
            raise TypeError(f"Custom needs functions as func and bprop, got {func!r} and {bprop!r}.")
        func_type = func_type or ("tensor" if out_shape is None else "pyfunc")
        self.func_type = to_choice(func_type, "Custom: 'func_type'", "pyfunc", "tensor")
        is_numpy = self.func_type == "pyfunc"
        if (out_shape is not None, out_dtype is not None) != (is_numpy, is_numpy):
            raise ValueError("Custom needs out_shape and out_dtype if, and only if, func_type is 'pyfunc'.")
        self.name: str = getattr(func, "__name__", type(func).__name__)
        self.func = NumPyKernel(self.name, func, out_shape, out_dtype) if is_numpy else func
        self.bprop = bprop

    def __call__(self, *inputs: Any) -> Any:
        if self.bprop is not None and is_taking_gradient():
            return call_with_bprop(self.func, self.bprop, inputs)
        return self.func(*inputs)

    def __repr__(self) -> str:
        return f"Custom({self.name}, func_type={self.func_type!r})"


class InsertGradientOf(Custom):
    """Returns its input, and passes the gradient that comes back through `f`."""

    def __init__(self, f: Callable[[Any], Any]) -> None:
        if not callable(f):
            raise TypeError(f"InsertGradientOf needs a function, got {f!r}.")
        super().__init__(_same, bprop=self._through)
        self.f = f

    def _through(self, x: Any, out: Any, dout: Any) -> tuple[Any]:
        gradient = self.f(dout)
        if gradient is None:
            raise TypeError("The function of InsertGradientOf must return the gradient, but it returns None.")
        return (gradient,)


def _same(x: Any) -> Any:
    return x
