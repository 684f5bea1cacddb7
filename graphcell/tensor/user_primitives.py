"""Users' own primitives: rules for the result's type and the gradient, and perhaps a kernel in Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphcell.ir.dtypes import DType
from graphcell.ir.primitive import EAGER, contents, state
from graphcell.ir.primitives.control import custom_vjp
from graphcell.ir.primitives.elementwise import copy, stop_gradient
from graphcell.ir.primitives.operators import opaque, recording
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, NotConcreteError, Value
from graphcell.tensor.applications import tensors_in, with_tensors
from graphcell.tensor.arguments import DEFAULT_DTYPES
from graphcell.tensor.operands import fitted, value_of
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def prim_attr_register(fn: F) -> F:
    """Decorates a primitive's `__init__`: each argument becomes an attribute before the body runs."""
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def registering(self: Primitive, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            self.add_prim_attr(name, value)
        fn(self, *args, **kwargs)

    return registering  # type: ignore[return-value]


class _BpropGetters(dict[Any, Callable[..., Any]]):
    def register(self, primitive: type[Primitive] | str) -> Callable[[F], F]:
        """Decorates a function that stands in for the `get_bprop` of a class, or of primitives of a name."""

        def remember(getter: F) -> F:
            self[primitive] = getter
            return getter

        return remember


bprop_getters = _BpropGetters()


class PrimitiveWithInfer(Primitive):
    """Subclass it, and define `infer_shape` and `infer_dtype`, or `__infer__`.

    `get_bprop` returns `bprop(*inputs, out, dout)`. A `__call__` is the kernel, which runs in Python.
    Plans and compile-only checks need no kernel.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__call__" in vars(cls):  # calls go through the rules, which decide whether the kernel runs
            cls._kernel = vars(cls)["__call__"]  # type: ignore[method-assign]
            del cls.__call__

    def _kernel(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"The primitive {self.name} has no kernel. Define `__call__` to run it.")

    def infer_shape(self, *shapes: Any) -> Any:
        """The result's shape, or a tuple of them."""
        raise NotImplementedError(f"The primitive {self.name} needs `infer_shape`, or `__infer__`.")

    def infer_dtype(self, *dtypes: Any) -> Any:
        """The result's dtype, or a tuple of them."""
        raise NotImplementedError(f"The primitive {self.name} needs `infer_dtype`, or `__infer__`.")

    def infer_value(self, *values: Any) -> Any:
        """The result, if it follows from the inputs that are not tensors. Tensors are None here."""
        return None

    def __infer__(self, *inputs: dict[str, Any]) -> dict[str, Any]:
        value = self.infer_value(*[input["value"] for input in inputs])
        if value is not None:
            return {"shape": None, "dtype": None, "value": value}
        shape = self.infer_shape(*[input["shape"] for input in inputs])
        return {
            "shape": shape,
            "dtype": self.infer_dtype(*[input["dtype"] for input in inputs]),
            "value": None,
        }

    def _apply(self, *inputs: Any) -> Any:
        has_kernel = type(self)._kernel is not PrimitiveWithInfer._kernel
        if has_kernel and not state.interpreter.symbolic:
            return self._run(inputs)
        if has_kernel and not recording.enabled and type(self).infer_value is PrimitiveWithInfer.infer_value:
            raise NotConcreteError(f"the kernel of {self.name} is Python code")
        inferred = self.__infer__(*map(described, inputs))
        if inferred.get("value") is not None:
            return inferred["value"]
        if not state.interpreter.symbolic:
            return self._kernel(*inputs)
        if not recording.enabled:
            raise NotConcreteError(f"{self.name} has no kernel that can be compiled")
        is_tuple = isinstance(inferred["dtype"], tuple | list)
        shapes, kinds = (inferred[key] if is_tuple else [inferred[key]] for key in ("shape", "dtype"))
        types = tuple(self._result_type(*pair) for pair in zip(shapes, kinds, strict=True))
        operands = [tensor._value for tensor in tensors_in(inputs)]
        kernel = functools.partial(self._run_on_arrays, inputs)
        results = opaque(*operands, results=types, split=self._split_axes(operands), kernel=kernel)
        return self._with_bprop(inputs, results, is_tuple)

    def _result_type(self, shape: Any, dtype: Any) -> TensorType:
        is_shape = isinstance(shape, tuple | list) and all(isinstance(n, int | np.integer) for n in shape)
        if not is_shape or not isinstance(dtype, DType):
            raise TypeError(f"must infer a list of ints and a dtype, not {shape!r} and {dtype!r}")
        return TensorType(dtype, shape)

    def _split_axes(self, operands: Sequence[Value]) -> tuple[int | None, ...]:
        """For each operand, the first axis that the strategy splits."""
        rows = iter([row for row in self.in_strategy or () if row])
        found = [next(rows, ())[: operand.ndim] if operand.ndim else () for operand in operands]
        return tuple(next((axis for axis, count in enumerate(row) if count > 1), None) for row in found)

    def _run(self, inputs: tuple[Any, ...]) -> Any:
        if self._bprop_getter() is None:
            return self._kernel(*inputs)
        result = self._kernel(*_with_values(inputs, [stop_gradient(t._value) for t in tensors_in(inputs)]))
        is_tuple = isinstance(result, tuple)
        return self._with_bprop(
            inputs, [value_of(part) for part in (result if is_tuple else [result])], is_tuple
        )

    def _run_on_arrays(self, inputs: tuple[Any, ...], *arrays: NDArray) -> list[NDArray]:
        with EAGER.active():
            result = self._kernel(*_with_values(inputs, [value_of(array) for array in arrays]))
            return [contents(value_of(part)) for part in (result if isinstance(result, tuple) else [result])]

    def _bprop_getter(self) -> Callable[..., Any] | None:
        registered = [bprop_getters[key] for key in (self.name, *type(self).__mro__) if key in bprop_getters]
        return getattr(type(self), "get_bprop", registered[0] if registered else None)

    def _with_bprop(self, inputs: tuple[Any, ...], results: Sequence[Value], is_tuple: bool) -> Any:
        count, operands = len(results), [tensor._value for tensor in tensors_in(inputs)]

        def packed(values: Sequence[Value]) -> Any:
            tensors = tuple(Tensor._wrap(copy(value)) for value in values)
            return tensors if is_tuple else tensors[0]

        def backward(*values: Value) -> list[Value]:
            getter, given = self._bprop_getter(), values[2 * count :]
            if getter is None:
                raise RuntimeError(
                    f"The primitive {self.name} has no gradient. Define `get_bprop`.\n  {state.origin}"
                )
            found = getter(self)(
                *_with_values(inputs, given), packed(values[:count]), packed(values[count : 2 * count])
            )
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) != len(inputs):
                raise ValueError(
                    f"The bprop of {self.name} must return {len(inputs)} gradients, not {len(found)}."
                )
            flat = [gradient for pair in zip(inputs, found) for gradient in _for_each_tensor(*pair)]
            pairs = zip(flat, given, strict=True)
            return [full_like(x, 0) if g is None else fitted(g, x.type) for g, x in pairs]

        outputs = custom_vjp(*results, *operands, results=count, backward=backward)
        return tuple(outputs) if is_tuple else outputs[0]


def _for_each_tensor(input: Any, gradient: Any) -> list[Any]:
    """A gradient has the structure of its input. None stands for all of a sequence."""
    if isinstance(input, tuple | list) and isinstance(gradient, tuple | list) and tensors_in(input):
        if len(gradient) != len(input):
            raise ValueError(f"a bprop gave {len(gradient)} gradients for a sequence of {len(input)}")
        return [each for pair in zip(input, gradient) for each in _for_each_tensor(*pair)]
    return [gradient] * len(tensors_in(input))


def described(input: Any) -> dict[str, Any]:
    if isinstance(input, Tensor):
        return {"shape": list(input.shape), "dtype": input.dtype, "value": None}
    if tensors_in(input):
        parts = [described(part) for part in input]
        return {key: tuple(part[key] for part in parts) for key in ("shape", "dtype")} | {"value": None}
    dtype = input if isinstance(input, DType) else DEFAULT_DTYPES.get(type(input))
    return {"shape": [], "dtype": dtype, "value": input}


def _with_values(inputs: tuple[Any, ...], values: Sequence[Value]) -> Any:
    return with_tensors(inputs, [Tensor._wrap(copy(value)) for value in values], tensors_in)
