"""What `bind` takes and returns: a concrete `Array` or a symbolic `Var`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.places import is_gpu
from graphcell.ir.types import Shape, TensorType

NDArray = np.ndarray[Any, Any]
_CACHE_LINE = 64
_WORTH_ALIGNING = 4096  # bytes


def aligned_copy(source: NDArray, dtype: np.dtype[Any] | None = None) -> NDArray:
    """A large copy starts at a cache line. NumPy's own do not, so each vector load would touch two lines."""
    dtype = source.dtype if dtype is None else dtype
    nbytes = source.size * dtype.itemsize
    if nbytes < _WORTH_ALIGNING:
        return np.array(source, dtype, order="C")
    room = np.empty(nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(source.shape, dtype, room, -room.ctypes.data % _CACHE_LINE)
    copy[...] = source
    return copy


def aligned(array: NDArray) -> NDArray:
    is_fine = array.nbytes < _WORTH_ALIGNING or array.ctypes.data % _CACHE_LINE == 0
    return array if is_fine else aligned_copy(array)


class NotConcreteError(Exception):
    """Something asked for the contents of a value that only exists when the graph runs."""


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        # The primitives are built on this module, so they are looked up late.
        from graphcell.ir.primitives import elementwise

        other = other if isinstance(other, Value) else elementwise.full_like(self, other)
        primitive = getattr(elementwise, name)
        return primitive(other, self) if reflected else primitive(self, other)

    return method


class Value:
    """An immutable tensor value. Its operators are strict, but take a Python number on one side.

    `==` is identity, because values are dictionary keys; the comparison is the primitive `eq`.
    """

    __slots__ = ("boxed", "type")
    __array_ufunc__ = None
    type: TensorType
    boxed: bool  # a Tensor holds it; no second Tensor may

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")

    def __neg__(self) -> Value:
        from graphcell.ir.primitives.elementwise import neg

        return neg(self)

    def __invert__(self) -> Value:
        from graphcell.ir.primitives.elementwise import not_

        return not_(self)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value")


class Var(Value):
    """An SSA value: a graph's input or a node's result."""

    __slots__ = ("fill", "scope")

    def __init__(self, type: TensorType, scope: object = None, fill: Any = None) -> None:
        self.type = type
        self.boxed = False
        self.scope = scope  # a token of the builder that defined it
        self.fill = fill  # the number in every element, when `full` made it

    def __repr__(self) -> str:
        return f"Var({self.type})"


class DeviceStorage(Protocol):
    def read(self, type: TensorType) -> NDArray: ...
    def copy(self) -> DeviceStorage: ...


class Array(Value):
    """A value with contents. It changes class when they move, so its subclasses add no slots."""

    __slots__ = ("data", "make", "pins", "shared", "stamp", "storage")
    data: NDArray

    def __init__(self, data: NDArray, type: TensorType | None = None) -> None:
        self.data = data
        self.type = type or TensorType(dtypes.from_numpy(data.dtype), data.shape)
        self.boxed = False
        self.pins = 0  # how many tapes need these contents to stay as they are
        self.stamp = 0  # not 0 while what was derived from the contents under this stamp is valid
        self.shared = False  # NumPy sees `data`, so a device may only have copies

    def move_to_device(self, storage: DeviceStorage) -> None:
        self.storage: Any = storage
        self.__class__ = DeviceArray
        _DATA.__set__(self, None)

    def move_to_host(self, data: NDArray) -> None:
        self.__class__ = Array
        self.data, self.storage = data, None

    def __repr__(self) -> str:
        return f"Array({self.type})"


_DATA = vars(Array)["data"]


class DeviceArray(Array):
    """An `Array` whose contents a device has. Its `data` is a copy, unless its place lets it come back."""

    __slots__ = ()

    def __init__(self, storage: DeviceStorage, type: TensorType) -> None:
        self.storage, self.type = storage, type
        self.boxed = self.shared = False
        self.pins = self.stamp = 0

    @property
    def data(self) -> NDArray:  # type: ignore[override]
        data = self.storage.read(self.type)
        if not is_gpu(self.type.place):
            self.move_to_host(data)
        return data


class LazyArray(Array):
    """An `Array` whose contents are made when they are first read."""

    __slots__ = ()

    def __init__(self, make: Callable[[], NDArray], type: TensorType) -> None:
        self.type = type
        self.boxed = self.shared = False
        self.pins = self.stamp = 0
        self.make: Callable[[], NDArray] | None = make  # None once filled

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        make = self.make
        contents = aligned(make()) if make is not None else None
        if self.make is not None and contents is not None:  # else another thread got there first
            self.data = contents
            self.make = None
        return self.data
