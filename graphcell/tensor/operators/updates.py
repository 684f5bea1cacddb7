"""Operators that write to their first inputs, in program order. Each gives what it wrote."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphcell.ir.primitives.elementwise import sqrt
from graphcell.ir.primitives.indexing import scatter, scatter_add
from graphcell.ir.values import Value
from graphcell.tensor.arguments import kind_of, to_flag
from graphcell.tensor.operands import fitted, storable, unify, value_of
from graphcell.tensor.operators.gathers import coordinates
from graphcell.tensor.positions import positions
from graphcell.tensor.primitive import Primitive
from graphcell.tensor.tensor import Tensor


def writable(target: Any) -> Tensor:
    if not isinstance(target, Tensor):
        raise TypeError(f"can only write to a Parameter or a Tensor, not {kind_of(target)}")
    return target


def _store(target: Tensor, value: Value) -> Value:
    target._write(value)
    return target._value


class _Update(Primitive):
    _casts = "nothing"


class _Assignment(_Update):
    _combine: staticmethod[[Value, Value], Value]

    def _apply(self, variable: Any, value: Any) -> Value:
        old = writable(variable)._value
        return _store(variable, self._combine(old, storable(value, old.type)))


class Assign(_Assignment):
    _combine = staticmethod(lambda old, value: value)


class AssignAdd(_Assignment):
    _combine = staticmethod(lambda old, value: old + value)


class AssignSub(_Assignment):
    _combine = staticmethod(lambda old, value: old - value)


class _Scatter(_Update):
    _place: Callable[..., Value]

    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = to_flag(use_locking, "use_locking")  # updates never race, so both mean the same

    def _positions(self, indices: Any, x: Value) -> list[Value]:
        if not x.ndim:
            raise ValueError("needs a target with at least one dimension")
        return [positions(indices, x.shape[0], 0)]

    def _apply(self, input_x: Any, indices: Any, updates: Any) -> Value:
        x = writable(input_x)._value
        found = self._positions(indices, x)
        updates = storable(updates, x.type.with_shape(found[0].shape + x.shape[len(found) :]))
        return _store(input_x, self._place(x, updates, *found, axis=0))


class ScatterUpdate(_Scatter):
    _place = scatter


class ScatterAdd(_Scatter):
    _place = scatter_add


class ScatterNdUpdate(_Scatter):
    _place = scatter

    def _positions(self, indices: Any, x: Value) -> list[Value]:
        return coordinates(indices, x.shape)


def _state(variable: Any, *others: Any) -> list[Value]:
    values = [writable(tensor)._value for tensor in (variable, *others)]
    if any(value.type is not values[0].type for value in values) or not values[0].dtype.is_inexact:
        raise TypeError("needs a float variable, and state of the same dtype and shape")
    return values


class ApplyMomentum(_Update):
    def __init__(self, use_nesterov: bool = False, use_locking: bool = False) -> None:
        self.use_nesterov = to_flag(use_nesterov, "use_nesterov")
        self.use_locking = to_flag(use_locking, "use_locking")

    def _apply(
        self, variable: Any, accumulation: Any, learning_rate: Any, gradient: Any, momentum: Any
    ) -> Value:
        weight, velocity = _state(variable, accumulation)
        rate, momentum = fitted(learning_rate, weight.type), fitted(momentum, weight.type)
        gradient = storable(gradient, weight.type)
        velocity = velocity * momentum + gradient
        new = weight - rate * (gradient + velocity * momentum if self.use_nesterov else velocity)
        accumulation._write(velocity)
        return _store(variable, new)


class Adam(_Update):
    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking = to_flag(use_locking, "use_locking")
        self.use_nesterov = to_flag(use_nesterov, "use_nesterov")

    def _apply(
        self,
        var: Any,
        m: Any,
        v: Any,
        beta1_power: Any,
        beta2_power: Any,
        lr: Any,
        beta1: Any,
        beta2: Any,
        epsilon: Any,
        gradient: Any,
    ) -> tuple[Value, ...]:
        weight, mean, square = _state(var, m, v)
        beta1, beta2, epsilon = (fitted(number, weight.type) for number in (beta1, beta2, epsilon))
        numbers = [value_of(number, weight.dtype) for number in (lr, beta1_power, beta2_power)]
        lr, beta1_power, beta2_power = unify(*numbers)
        rate = fitted(lr * sqrt(1 - beta2_power) / (1 - beta1_power), weight.type)
        gradient = storable(gradient, weight.type)
        mean = mean * beta1 + gradient * (1 - beta1)
        square = square * beta2 + gradient * gradient * (1 - beta2)
        direction = mean * beta1 + gradient * (1 - beta1) if self.use_nesterov else mean
        new = weight - rate * direction / (sqrt(square) + epsilon)
        return _store(var, new), _store(m, mean), _store(v, square)
