"""The Tensor class: its storage, copies and indexing. Its other methods are in `methods`."""

from __future__ import annotations

import copy as copying
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from graphcell.ir.dtypes import DType
from graphcell.ir.places import Place, resolved
from graphcell.ir.primitive import state
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.types import Shape
from graphcell.ir.values import Array, NDArray, NotConcreteError
from graphcell.tensor import devices, indexing
from graphcell.tensor.arguments import kind_of, to_dtype, to_flag
from graphcell.tensor.box import Box
from graphcell.tensor.errors import reported
from graphcell.tensor.methods import Arithmetic, Casts, InPlace, Readable, Reductions, Shapes, Shorthands
from graphcell.tensor.operands import OPERANDS, duplicate, storable, value_of
from graphcell.tensor.slices import as_source, write_through


def as_tensor(data: Any) -> Tensor:
    """For code that uses Tensor's methods. Operators take NumPy arrays and numbers as they are."""
    return data if isinstance(data, Tensor) else Tensor(data)


def is_traced(tensor: Tensor) -> bool:
    """Whether the calling code is being compiled."""
    return not isinstance(tensor._value, Array)


class Tensor(Arithmetic, Casts, InPlace, Readable, Reductions, Shapes, Shorthands):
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
            raise TypeError("got None where it needs data. A Tensor without data needs a shape and a dtype")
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
        """The size of each axis."""
        return self._value.type.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._value.type.dtype

    @property
    def place(self) -> Place:
        """Where the contents are."""
        return resolved(self._value.type.place)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._value.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._value.type.size

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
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
        return self.permute()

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

    ndimension, nelement = dim, numel

    def is_contiguous(self) -> bool:
        """True, as for every tensor."""
        return True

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

    def clone(self) -> Tensor:
        """The same as `copy`."""
        return Tensor(self)

    def contiguous(self) -> Self:
        """This tensor, since all are contiguous."""
        return self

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

    @reported("Tensor.type_as")
    def type_as(self, other: Any) -> Tensor:
        """This tensor with the other's dtype."""
        return self.astype(value_of(other).dtype, copy=False)

    def cpu(self) -> Tensor:
        """`to("cpu")`"""
        return self.to("cpu")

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
            frozen = tuple(Tensor(entry) if isinstance(entry, Box) else entry for entry in index)
            result._base = as_source(self), frozen
        return result

    @reported("Item assignment")
    def __setitem__(self, index: Any, value: Any) -> None:
        write_through(self, indexing.parse(index), value_of(value, self.dtype))


Box._tensor_class = Tensor


@reported("to_tensor")
def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """A new tensor with a copy of `data`."""
    tensor = Tensor(data, dtype)._to(place)
    tensor.stop_gradient = stop_gradient
    return tensor
