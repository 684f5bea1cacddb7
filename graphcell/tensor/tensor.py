"""The Tensor class: Python's operators and MindSpore's methods, over the functions beside this module."""

from __future__ import annotations

import copy as copying
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.places import Place, resolved
from graphcell.ir.primitive import state
from graphcell.ir.primitives.elementwise import cast, conjugate
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.types import Shape
from graphcell.ir.values import Array, NDArray, NotConcreteError, Value
from graphcell.tensor import arithmetic, devices, indexing, reducing, shaping
from graphcell.tensor.arguments import kind_of, to_choice, to_dtype, to_flag
from graphcell.tensor.box import Box
from graphcell.tensor.errors import reported
from graphcell.tensor.keywords import with_synonyms
from graphcell.tensor.methods import Casts, Shorthands, function_named
from graphcell.tensor.operands import OPERANDS, duplicate, storable, stretched, value_of
from graphcell.tensor.precision import in_precision, precision
from graphcell.tensor.readable import Readable

P = ParamSpec("P")
R = TypeVar("R")


def operation(function: Callable[P, Value], name: str | None = None) -> Callable[P, Tensor]:
    """Makes a function that returns a value public: it returns a Tensor, and its errors carry its name."""

    @functools.wraps(function)
    def wrapping(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if precision.dtype is not None:
            args, kwargs = in_precision((args, kwargs), precision.dtype, parameters_only=True)
        return Tensor._wrap(function(*args, **kwargs))

    return public(wrapping, name)


def public(function: Callable[P, R], name: str | None = None) -> Callable[P, R]:
    """For a function over Tensors: its errors carry its name, and it takes `dim` for `axis` and the like."""
    return reported(name or function.__qualname__)(with_synonyms(function))


def as_tensor(data: Any) -> Tensor:
    """For code that uses Tensor's methods. Operators take NumPy arrays and numbers as they are."""
    return data if isinstance(data, Tensor) else Tensor(data)


def is_traced(tensor: Tensor) -> bool:
    """Whether the calling code is being compiled."""
    return not isinstance(tensor._value, Array)


def _binary(name: str, function: arithmetic.Binary) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A Python operator and its reflection."""
    apply = operation(function, name)
    return (
        lambda self, other: apply(self, other) if isinstance(other, OPERANDS) else NotImplemented,
        lambda self, other: apply(other, self) if isinstance(other, OPERANDS) else NotImplemented,
    )


def _extreme(name: str, reduce: reducing.Reduction) -> Callable[..., Any]:
    def values(self: Tensor, axis: Any = None, keepdims: bool = False) -> Value:
        return reduce(self._value, axis, keepdims)

    only_values = operation(values, f"Tensor.{name}")

    @functools.wraps(values, assigned=())
    def method(self: Tensor, *args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
        """The values. With `return_indices`, or with PyTorch's keyword `dim`, (values, indices)."""
        with_indices = return_indices or kwargs.get("dim") is not None
        return (function_named(name) if with_indices else only_values)(self, *args, **kwargs)

    return method


def unpacked(arguments: tuple[Any, ...]) -> Any:
    """Lets a method take `(2, 3)` as `2, 3` too."""
    return arguments[0] if len(arguments) == 1 else arguments


class Tensor(Readable, Shorthands, Casts):
    """A mutable array with a fixed dtype and shape.

    Give either `input_data`, which is copied, or `shape` and `dtype`. In the second case the contents
    come from the initializer `init` (zeros without one) and take no memory until they are first used.
    """

    __array_priority__ = 1000  # `array * tensor` comes to `__rmul__`

    @reported("Tensor")
    def __init__(self, input_data: Any = None, dtype: Any = None, shape: Any = None, init: Any = None):
        if input_data is not None:
            if shape is not None or init is not None:
                raise ValueError("takes either input_data, or shape and init, but not both")
            value = duplicate(value_of(input_data, None if dtype is None else to_dtype(dtype)))
        elif shape is None or dtype is None:
            raise TypeError("needs input_data, or else both shape and dtype")
        else:
            from graphcell.tensor.initializers import initial_value  # it is built on this module

            value = initial_value(0 if init is None else init, shape, dtype)
        self._value = Box._wrap(value)._value

    @staticmethod
    def from_numpy(array: NDArray) -> Tensor:
        """A tensor that shares `array`'s memory if that is contiguous, aligned, native and writable."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"Tensor.from_numpy needs a NumPy array, not {kind_of(array)}")
        if not (array.flags.carray and array.dtype.isnative):
            return Tensor(array)
        if state.interpreter.symbolic:
            raise NotConcreteError("Tensor.from_numpy shares memory with Python; Tensor(array) copies it")
        tensor = Tensor._wrap(Array(array.view(np.ndarray)))
        tensor._expose()
        return tensor

    # ---------------------------------------------------------------- properties

    @property
    def shape(self) -> Shape:
        return self._value.type.shape

    @property
    def dtype(self) -> DType:
        return self._value.type.dtype

    @property
    def place(self) -> Place:
        """Where the contents are."""
        return resolved(self._value.type.place)

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._value.type.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._value.type.nbytes

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next, along each axis."""
        return tuple(math.prod(self.shape[axis + 1 :]) * self.itemsize for axis in range(self.ndim))

    @property
    def mT(self) -> Tensor:
        """The last two axes, exchanged."""
        return self.swapaxes(-2, -1)

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def stop_gradient(self) -> bool:
        """A flag that travels with the tensor. `grad` differentiates whatever it is asked to."""
        return self._stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, flag: bool) -> None:
        self._stop_gradient = to_flag(flag, "stop_gradient")

    def dim(self) -> int:
        """The same as `ndim`."""
        return self.ndim

    def numel(self) -> int:
        """The same as `size`."""
        return self.size

    # ---------------------------------------------------------------- copies and conversions

    def _attributes(self) -> dict[str, Any]:
        """What a copy inherits: everything but the storage and its links."""
        links = ("_value", "_base", "_exposed")
        return {name: value for name, value in vars(self).items() if name not in links}

    def __getstate__(self) -> tuple[NDArray, dict[str, Any]]:
        return self._contents(), self._attributes()

    def __setstate__(self, saved: tuple[NDArray, dict[str, Any]]) -> None:
        Tensor.__init__(self, saved[0])
        vars(self).update(saved[1])

    def __copy__(self) -> Self:
        twin = self._wrap(duplicate(self._value))
        vars(twin).update(self._attributes())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self.__copy__()
        vars(twin).update(copying.deepcopy(self._attributes(), memo))
        return twin

    def copy(self) -> Tensor:
        """A tensor with the same contents in memory of its own. Gradients flow through it."""
        return Tensor(self)

    def init_data(self) -> Self:
        """Make the contents now, if an initializer has yet to."""
        if isinstance(self._value, Array):
            self._contents(differentiable=False)
        return self

    @reported("Tensor.assign_value")
    def assign_value(self, value: Any) -> Self:
        """Replace the contents. The shape stays, and the value may only be cast up."""
        self._write(duplicate(storable(value, self._value.type)))
        return self

    @reported("Tensor.astype")
    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """The contents in another dtype. Without `copy`, the tensor itself if it has that dtype."""
        dtype = to_dtype(dtype)
        return self if dtype is self.dtype and not copy else Tensor._wrap(cast(self._value, dtype))

    @reported("Tensor.to")
    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """`to(dtype[, blocking])`, `to(device[, dtype[, blocking]])` or `to(other[, blocking])`.

        Gives the tensor itself if nothing changes, unless `copy=True`.
        """
        return self._to(*devices.bind_to_arguments(args, kwargs))

    @reported("Tensor._to")
    def _to(self, device: Any = None, dtype: Any = None, blocking: Any = None, copy: bool = False) -> Tensor:
        """`to` without overloads. A transfer has always finished when its result is read."""
        place = self.place if device is None else devices.to_place(device)
        blocking = blocking is None or to_flag(blocking, "blocking")
        converted = cast(self._value, self.dtype if dtype is None else to_dtype(dtype))
        value, result = devices.moved(converted, place, blocking), self
        if value is not self._value or copy:
            result = Tensor._wrap(value)
            result._stop_gradient = self._stop_gradient
        if device is not None:
            devices.settle(result._value)
        return result

    # ---------------------------------------------------------------- indexing

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor with no dimensions has no length and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return isinstance(item, OPERANDS) and bool((self == item).any())

    @reported("Indexing")
    def __getitem__(self, index: Any) -> Tensor:
        index = indexing.parse(index)
        result = Tensor._wrap(indexing.read(self._value, index))
        if indexing.is_basic(index):
            result._base = (
                self,
                tuple(Tensor(entry) if isinstance(entry, Box) else entry for entry in index),
            )
        return result

    @reported("Item assignment")
    def __setitem__(self, index: Any, value: Any) -> None:
        index, update = indexing.parse(index), value_of(value, self.dtype)
        # All are computed before any is written, because the update or the index may be one of them.
        for tensor, new in list(self._changes(lambda old: indexing.written(old, index, update))):
            tensor._write(new)

    def _changes(self, change: Callable[[Value], Value]) -> Iterator[tuple[Tensor, Value]]:
        """The new contents of this tensor, and of each one that it was sliced from."""
        yield self, change(self._value)
        if self._base is not None:
            base, index = self._base
            part = indexing.parse(index)
            yield from base._changes(
                lambda old: indexing.written(old, part, change(indexing.read(old, part)))
            )

    # ---------------------------------------------------------------- arithmetic

    __add__, __radd__ = _binary("Add", arithmetic.add)
    __sub__, __rsub__ = _binary("Sub", arithmetic.subtract)
    __mul__, __rmul__ = _binary("Mul", arithmetic.multiply)
    __truediv__, __rtruediv__ = _binary("RealDiv", arithmetic.true_divide)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv", arithmetic.floor_divide)
    __mod__, __rmod__ = _binary("FloorMod", arithmetic.floor_mod)
    __pow__, __rpow__ = _binary("Pow", arithmetic.power)
    __matmul__, __rmatmul__ = _binary("MatMul", arithmetic.matmul)
    __and__, __rand__ = _binary("BitwiseAnd", arithmetic.bitwise_and)
    __or__, __ror__ = _binary("BitwiseOr", arithmetic.bitwise_or)
    __xor__, __rxor__ = _binary("BitwiseXor", arithmetic.bitwise_xor)
    __lshift__, __rlshift__ = _binary("LeftShift", arithmetic.shift_left)
    __rshift__, __rrshift__ = _binary("RightShift", arithmetic.shift_right)
    __eq__, __ne__ = _binary("Equal", arithmetic.equal)[0], _binary("NotEqual", arithmetic.not_equal)[0]
    __lt__, __gt__ = _binary("Less", arithmetic.less)[0], _binary("Greater", arithmetic.greater)[0]
    __le__ = _binary("LessEqual", arithmetic.less_equal)[0]
    __ge__ = _binary("GreaterEqual", arithmetic.greater_equal)[0]
    __hash__ = object.__hash__
    __neg__ = operation(lambda x: -x._value, "Neg")
    __pos__ = operation(value_of, "Pos")
    __invert__ = operation(lambda x: operator.invert(x._value), "Invert")
    __abs__ = abs = operation(arithmetic.absolute, "Abs")

    add, sub, mul, pow, matmul = __add__, __sub__, __mul__, __pow__, __matmul__
    sqrt, exp = operation(arithmetic.sqrt, "Sqrt"), operation(arithmetic.exp, "Exp")
    log, tanh = operation(arithmetic.log, "Log"), operation(arithmetic.tanh, "Tanh")
    sin, cos = operation(arithmetic.sin, "Sin"), operation(arithmetic.cos, "Cos")
    floor, ceil = operation(arithmetic.floor, "Floor"), operation(arithmetic.ceil, "Ceil")
    round, sigmoid = operation(arithmetic.round_, "Round"), operation(arithmetic.sigmoid, "Sigmoid")
    real, imag = operation(arithmetic.real, "Real"), operation(arithmetic.imag, "Imag")
    conj = operation(lambda x: conjugate(x._value), "Conj")
    square = operation(lambda x: arithmetic.power(x, 2), "Square")

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    @operation
    def clip(self, xmin: Any = None, xmax: Any = None) -> Value:
        """Brings the elements within the bounds, of which one may be left out."""
        return arithmetic.clip(self, xmin, xmax)

    @operation
    def masked_fill(self, mask: Any, value: Any) -> Value:
        """`value` where the mask is true, and this tensor elsewhere."""
        return arithmetic.where(stretched(value_of(mask), self.shape), value_of(value, self.dtype), self)

    # ---------------------------------------------------------------- shapes

    @operation
    def reshape(self, *shape: Any) -> Value:
        """The same elements in another shape, in which one size may be -1."""
        return shaping.reshape(self._value, unpacked(shape))

    view = reshape

    @operation
    def transpose(self, *axes: Any) -> Value:
        """Axis i of the result is axis axes[i]. With none given, their order is reversed."""
        perm = unpacked(axes) if axes else None
        return shaping.transpose(self._value, range(self.ndim)[::-1] if perm is None else perm)

    permute = transpose

    @operation
    def swapaxes(self, axis1: Any, axis2: Any) -> Value:
        """Exchanges two axes."""
        return shaping.swap_axes(self._value, axis1, axis2)

    @operation
    def flatten(self, order: Any = "C", *, start_dim: Any = 0, end_dim: Any = -1) -> Value:
        """Joins the axes from `start_dim` to `end_dim`: by default all."""
        if kind_of(order) == "int":  # as in `flatten(1)`
            order, start_dim = "C", order
        if to_choice(order, "order", "C", "F") == "F":
            if (start_dim, end_dim) != (0, -1):
                raise ValueError("can only flatten all axes in the order 'F'")
            return shaping.flatten(self.T._value)
        return shaping.flatten(self._value, start_dim, end_dim)

    ravel = flatten

    @operation
    def squeeze(self, axis: Any = None) -> Value:
        """Drops the axes of size 1 that `axis` names, or all of them."""
        return shaping.squeeze(self._value, axis)

    @operation
    def expand_dims(self, axis: Any) -> Value:
        """A new axis of size 1."""
        return shaping.expand_dims(self._value, axis)

    unsqueeze = expand_dims

    @operation
    def expand_as(self, x: Tensor) -> Value:
        """This tensor, repeated to fill the shape of x."""
        return stretched(self._value, value_of(x).shape)

    @operation
    def broadcast_to(self, *shape: Any) -> Value:
        """This tensor, repeated to fill `shape`, in which -1 keeps a size."""
        return shaping.expand(self._value, unpacked(shape))

    expand = broadcast_to

    @operation
    def tile(self, *multiples: Any) -> Value:
        """NumPy's tile."""
        return shaping.tile(self._value, unpacked(multiples))

    # ---------------------------------------------------------------- reductions

    @operation
    def sum(self, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Value:
        """The sum over `axis`, or over everything."""
        return reducing.total(value_of(self, None if dtype is None else to_dtype(dtype)), axis, keepdims)

    @operation
    def cumsum(self, axis: Any = None, dtype: Any = None) -> Value:
        """Running sums along `axis`, or of the flattened tensor."""
        x = value_of(self, None if dtype is None else to_dtype(dtype))
        return (
            reducing.running_sum(reshaped(x, (self.size,)), 0)
            if axis is None
            else reducing.running_sum(x, axis)
        )

    @operation
    def prod(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """The product over `axis`, or over everything."""
        return reducing.product(self._value, axis, keep_dims)

    @operation
    def mean(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """The mean over `axis`, or over everything."""
        return reducing.mean(self._value, axis, keep_dims)

    @operation
    def all(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """Whether every element is true, along `axis` or in all."""
        return reducing.all_(self._value, axis, keep_dims)

    @operation
    def any(self, axis: Any = (), keep_dims: bool = False) -> Value:
        """Whether any element is true, along `axis` or in all."""
        return reducing.any_(self._value, axis, keep_dims)

    max, min = _extreme("max", reducing.largest), _extreme("min", reducing.smallest)

    @operation
    def var(self, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Value:
        """The variance, with the count less `ddof` as its divisor."""
        return reducing.variance(self._value, axis, keepdims, ddof)

    @operation
    def std(self, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Value:
        """The root of `var`."""
        return arithmetic.sqrt(reducing.variance(self._value, axis, keepdims, ddof))

    @operation
    def argmax(self, axis: Any = None, keepdims: bool = False) -> Value:
        """The int32 position of the first maximum along `axis`, or in the flattened tensor."""
        return cast(reducing.argmax(self._value, axis, keepdims), dtypes.int32)

    @operation
    def argmin(self, axis: Any = None, keepdims: bool = False) -> Value:
        """The int32 position of the first minimum along `axis`, or in the flattened tensor."""
        return cast(reducing.argmin(self._value, axis, keepdims), dtypes.int32)


@reported("to_tensor")
def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A new tensor with a copy of `data`."""
    tensor = Tensor(data, dtype)._to(place)
    tensor.stop_gradient = stop_gradient
    return tensor
