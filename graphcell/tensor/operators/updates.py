"""Operators that write to their first inputs, in program order. Each gives what it wrote."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.ir.primitives.indexing import scatter, scatter_add
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_axis, to_flag, to_int
from graphcell.tensor.operands import storable, value_of
from graphcell.tensor.operators.elementwise import applying
from graphcell.tensor.operators.gathers import coordinates
from graphcell.tensor.positions import positions
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.tensor import Tensor

__all__ = [
    "Assign", "AssignAdd", "AssignSub", "IndexAdd", "ScatterAdd", "ScatterNdAdd", "ScatterNdSub",
    "ScatterNdUpdate", "ScatterSub", "ScatterUpdate", "TensorScatterAdd", "TensorScatterSub",
    "TensorScatterUpdate",
]  # fmt: skip


def writable(target: Any) -> Tensor:
    if not isinstance(target, Tensor):
        raise TypeError(f"can only write to a Parameter or a Tensor, not {kind_of(target)}")
    return target


def store(target: Tensor, value: Value) -> Value:
    target._write(value)
    return target._value


class Update(Primitive):
    _casts = "nothing"

    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = to_flag(use_locking, "use_locking")  # updates never race, so both mean the same


class _Assignment(Update):
    _combine: staticmethod[[Value, Value], Value]

    def _apply(self, variable: Any, value: Any) -> Value:
        old = writable(variable)._value
        return store(variable, self._combine(old, storable(value, old.type)))


class Assign(_Assignment):
    """(param, value): writes the value, in place."""

    _combine = staticmethod(lambda old, value: value)


class AssignAdd(_Assignment):
    """(param, value): adds the value, in place."""

    _combine = staticmethod(lambda old, value: old + value)


class AssignSub(_Assignment):
    """(param, value): subtracts the value, in place."""

    _combine = staticmethod(lambda old, value: old - value)


class _Scatter(Update):
    _place: Callable[..., Value]

    def _positions(self, indices: Any, x: Value) -> list[Value]:
        if not x.ndim:
            raise ValueError("needs a target with at least one dimension")
        return [positions(indices, x.shape[0], 0)]

    def _apply(self, input_x: Any, indices: Any, updates: Any) -> Value:
        return store(input_x, self._placed(writable(input_x)._value, indices, updates))

    def _placed(self, x: Value, indices: Any, updates: Any) -> Value:
        found = self._positions(indices, x)
        updates = storable(updates, x.type.with_shape(found[0].shape + x.shape[len(found) :]))
        return self._place(x, updates, *found, axis=0)


def _scatter_sub(x: Value, updates: Value, *found: Value, axis: int) -> Value:
    return scatter_add(x, -updates, *found, axis=axis)


class ScatterUpdate(_Scatter):
    """(param, indices, updates): param[indices] = updates, in place."""

    _place = scatter


class ScatterAdd(_Scatter):
    """(param, indices, updates): param[indices] += updates, in place. Repeated indices add up."""

    _place = scatter_add


class ScatterSub(_Scatter):
    """(param, indices, updates): param[indices] −= updates, in place. Repeated indices add up."""

    _place = staticmethod(_scatter_sub)


class ScatterNdUpdate(_Scatter):
    """(param, indices, updates): writes at the coordinates on the last axis of `indices`, in place."""

    _place: Callable[..., Value] = scatter

    def _positions(self, indices: Any, x: Value) -> list[Value]:
        return coordinates(indices, x.shape)


class ScatterNdAdd(ScatterNdUpdate):
    """(param, indices, updates): adds at the coordinates on the last axis of `indices`, in place."""

    _place = scatter_add


class ScatterNdSub(ScatterNdUpdate):
    """(param, indices, updates): subtracts at the coordinates on the last axis of `indices`, in place."""

    _place = staticmethod(_scatter_sub)


class IndexAdd(Update):
    """(x, indices, y): adds the slices of y to those of x at `indices` along `axis`, in place."""

    def __init__(self, axis: int, use_lock: bool = True) -> None:
        super().__init__(use_lock)
        self.axis = to_int(axis, "axis")

    def _apply(self, x: Any, indices: Any, y: Any) -> Value:
        old = writable(x)._value
        axis = to_axis(self.axis, old.ndim)
        found = positions(indices, old.shape[axis], axis)
        slices = old.type.with_shape(old.shape[:axis] + found.shape + old.shape[axis + 1 :])
        return store(x, scatter_add(old, storable(y, slices), found, axis=axis))


def _on_copy(update: _Scatter) -> Callable[..., Value]:
    return lambda input_x, indices, updates: update._placed(value_of(input_x), indices, updates)


TensorScatterUpdate = applying(
    "TensorScatterUpdate", _on_copy(ScatterNdUpdate()), "`ScatterNdUpdate` on a copy."
)
TensorScatterAdd = applying("TensorScatterAdd", _on_copy(ScatterNdAdd()), "`ScatterNdAdd` on a copy.")
TensorScatterSub = applying("TensorScatterSub", _on_copy(ScatterNdSub()), "`ScatterNdSub` on a copy.")
