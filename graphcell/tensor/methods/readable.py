"""The methods that hand its contents to Python, NumPy and DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcell.ir.places import is_gpu
from graphcell.ir.values import DeviceArray, NDArray
from graphcell.tensor.box import Box


class Readable(Box):
    def asnumpy(self) -> NDArray:
        """An array that shares this tensor's memory, or a copy if that is on a GPU."""
        storage = self._contents()
        if is_gpu(self._value.type.place) and not self._exposed:
            return storage if isinstance(self._value, DeviceArray) else storage.copy()
        self._expose()
        return storage.view()  # so that setting its shape or flags leaves the tensor alone

    def numpy(self) -> NDArray:
        """The same as `asnumpy`."""
        return self.asnumpy()

    def tolist(self) -> Any:
        """The contents as nested lists of Python numbers."""
        return self._contents().tolist()

    def item(self, index: Any = None) -> Any:
        """The only element, or the one at `index`, as a Python number."""
        return self._only_element("item()") if index is None else self._contents().item(index)

    def _only_element(self, use: str, differentiable: bool = True) -> Any:
        if self._value.type.size != 1:
            raise ValueError(f"{use} needs a tensor with one element, got {self._value.type}")
        return self._contents(differentiable).item()

    def __bool__(self) -> bool:
        return bool(self._only_element("A truth value", differentiable=False))

    def __int__(self) -> int:
        return int(self._only_element("int()", differentiable=False))

    def __float__(self) -> float:
        return float(self._only_element("float()"))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex()"))

    def __index__(self) -> int:
        if self._value.type.size != 1 or not self._value.dtype.is_integer:
            raise TypeError(f"Only a tensor with one integer can stand for an int, got {self._value.type}")
        return int(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False and not self._shares_memory():
            raise ValueError(f"NumPy can only have a copy of this {type(self).__name__}'s contents.")
        if dtype is not None and dtype != self._value.dtype.numpy:
            return np.array(self._contents(), dtype, copy=copy)
        return self._as_array(copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Always in the CPU's memory: the tensor's own, where `asnumpy` gives that."""
        from graphcell.tensor import dlpack  # it is built on this module

        if dl_device is not None and tuple(dl_device) != dlpack.HOST_DEVICE:
            raise BufferError(f"A tensor can only be exported to the CPU, not to the device {dl_device}.")
        if copy is False and not self._shares_memory():
            raise BufferError(f"DLPack can only have a copy of this {type(self).__name__}'s contents.")
        options = {"max_version": max_version} if max_version else {}
        return dlpack.capsule_of(self._as_array(copy), stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        from graphcell.tensor import dlpack

        return dlpack.HOST_DEVICE

    def _shares_memory(self) -> bool:
        """Whether `asnumpy` gives the storage itself. A Parameter's does not."""
        is_on_host = self._exposed or not is_gpu(self._value.type.place)
        return is_on_host and type(self).asnumpy is Readable.asnumpy

    def _as_array(self, copy: bool | None) -> NDArray:
        return self._contents().copy() if copy else self.asnumpy()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # Otherwise `np.sum(tensor)` would call the method of that name, with NumPy's own keywords.
        arrays = [arg.asnumpy() if isinstance(arg, Readable) else arg for arg in args]
        inputs = {key: arg for key, arg in kwargs.items() if isinstance(arg, Readable) and key != "out"}
        kwargs = kwargs | {key: arg.asnumpy() for key, arg in inputs.items()}
        return getattr(function, "__wrapped__", function)(*arrays, **kwargs)

    def __str__(self) -> str:
        return str(self._contents(differentiable=False))

    def __repr__(self) -> str:
        text = np.array2string(self._contents(differentiable=False), separator=", ")
        gap = "\n" if "\n" in text else ""
        return f"Tensor(shape={list(self._value.shape)}, dtype={self._value.dtype.name}, value={gap}{text})"

    def __format__(self, spec: str) -> str:
        return format(self._only_element("A format", differentiable=False), spec) if spec else str(self)
