"""One step of an optimizer on one variable and its state, in place."""

from __future__ import annotations

from typing import Any

from graphcell.ir.primitives.elementwise import abs_, masked, maximum, pow_, select, sign, sqrt
from graphcell.ir.primitives.sources import full_like
from graphcell.ir.values import Value
from graphcell.tensor.arguments import to_flag, to_float
from graphcell.tensor.operands import fitted, storable, unify, value_of
from graphcell.tensor.operators.updates import Update, store, writable

__all__ = [
    "Adam", "AdamWeightDecay", "ApplyAdaMax", "ApplyAdadelta", "ApplyAdagrad", "ApplyFtrl",
    "ApplyGradientDescent", "ApplyMomentum", "ApplyProximalAdagrad", "ApplyRMSProp", "SGD",
]  # fmt: skip


def _state(variable: Any, *others: Any) -> list[Value]:
    values = [writable(tensor)._value for tensor in (variable, *others)]
    if any(value.type is not values[0].type for value in values) or not values[0].dtype.is_inexact:
        raise TypeError("needs a float variable, and state of the same dtype and shape")
    return values


def _like(weight: Value, gradient: Any, *settings: Any) -> list[Value]:
    """The gradient and each setting, in the weight's dtype and shape."""
    return [storable(gradient, weight.type), *[fitted(setting, weight.type) for setting in settings]]


class ApplyGradientDescent(Update):
    """(var, alpha, delta): var −= alpha·delta"""

    def _apply(self, var: Any, alpha: Any, delta: Any) -> Value:
        (weight,) = _state(var)
        gradient, rate = _like(weight, delta, alpha)
        return store(var, weight - rate * gradient)


class ApplyMomentum(Update):
    """(variable, accumulation, learning_rate, gradient, momentum): the step of `nn.Momentum`."""

    def __init__(self, use_nesterov: bool = False, use_locking: bool = False, gradient_scale: float = 1.0):
        super().__init__(use_locking)
        self.use_nesterov = to_flag(use_nesterov, "use_nesterov")
        self.gradient_scale = to_float(gradient_scale, "gradient_scale")

    def _apply(
        self, variable: Any, accumulation: Any, learning_rate: Any, gradient: Any, momentum: Any
    ) -> Value:
        weight, velocity = _state(variable, accumulation)
        gradient, rate, momentum = _like(weight, gradient, learning_rate, momentum)
        gradient = gradient if self.gradient_scale == 1 else gradient * self.gradient_scale
        velocity = velocity * momentum + gradient
        new = weight - rate * (gradient + velocity * momentum if self.use_nesterov else velocity)
        accumulation._write(velocity)
        return store(variable, new)


class SGD(Update):
    """(parameters, gradient, learning_rate, accum, momentum, stat): the step of `nn.SGD`.

    `stat` starts as ones, which marks the first step.
    """

    def __init__(self, dampening: float = 0.0, weight_decay: float = 0.0, nesterov: bool = False) -> None:
        self.dampening, self.weight_decay = to_float(dampening, "dampening"), to_float(weight_decay, "decay")
        self.nesterov = to_flag(nesterov, "nesterov")
        if nesterov and dampening:
            raise ValueError(f"nesterov needs a dampening of 0, not {dampening}")

    def _apply(
        self, parameters: Any, gradient: Any, learning_rate: Any, accum: Any, momentum: Any, stat: Any
    ) -> Value:
        weight, velocity, is_first = _state(parameters, accum, stat)
        gradient, rate, momentum = _like(weight, gradient, learning_rate, momentum)
        gradient = gradient + weight * self.weight_decay if self.weight_decay else gradient
        velocity = select(is_first > 0, gradient, velocity * momentum + gradient * (1 - self.dampening))
        direction = gradient + velocity * momentum if self.nesterov else velocity
        accum._write(velocity)
        stat._write(full_like(weight, 0))
        return store(parameters, weight - rate * select(momentum > 0, direction, gradient))


class Adam(Update):
    """(var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, gradient): the step of `nn.Adam`."""

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        super().__init__(use_locking)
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
        gradient, beta1, beta2, epsilon = _like(weight, gradient, beta1, beta2, epsilon)
        numbers = [value_of(number, weight.dtype) for number in (lr, beta1_power, beta2_power)]
        lr, beta1_power, beta2_power = unify(*numbers)
        rate = fitted(lr * sqrt(1 - beta2_power) / (1 - beta1_power), weight.type)
        mean, square = _blend(mean, gradient, beta1), _blend(square, gradient * gradient, beta2)
        direction = _blend(mean, gradient, beta1) if self.use_nesterov else mean
        new = weight - rate * direction / (sqrt(square) + epsilon)
        return store(var, new), store(m, mean), store(v, square)


def _blend(average: Value, sample: Value, decay: Value) -> Value:
    return average * decay + sample * (1 - decay)


class AdamWeightDecay(Update):
    """(var, m, v, lr, beta1, beta2, epsilon, decay, gradient): the step of `nn.AdamWeightDecay`."""

    def _apply(
        self, var: Any, m: Any, v: Any, lr: Any, beta1: Any, beta2: Any, epsilon: Any, decay: Any, grad: Any
    ) -> tuple[Value, ...]:
        weight, mean, square = _state(var, m, v)
        grad, lr, beta1, beta2, epsilon, decay = _like(weight, grad, lr, beta1, beta2, epsilon, decay)
        mean, square = _blend(mean, grad, beta1), _blend(square, grad * grad, beta2)
        new = weight - lr * (mean / (sqrt(square) + epsilon) + decay * weight)
        return store(var, new), store(m, mean), store(v, square)


class ApplyAdaMax(Update):
    """(var, m, v, beta1_power, lr, beta1, beta2, epsilon, grad): Adam with v = max(beta2·v, |grad|)."""

    def _apply(
        self, var: Any, m: Any, v: Any, power: Any, lr: Any, beta1: Any, beta2: Any, epsilon: Any, grad: Any
    ) -> tuple[Value, ...]:
        weight, mean, largest = _state(var, m, v)
        grad, power, lr, beta1, beta2, epsilon = _like(weight, grad, power, lr, beta1, beta2, epsilon)
        mean, largest = _blend(mean, grad, beta1), maximum(largest * beta2, abs_(grad))
        new = weight - lr / (1 - power) * mean / (largest + epsilon)
        return store(var, new), store(m, mean), store(v, largest)


class ApplyAdagrad(Update):
    """(var, accum, lr, grad): accum += grad² if `update_slots`; var −= lr·grad/√accum"""

    def __init__(self, update_slots: bool = True) -> None:
        self.update_slots = to_flag(update_slots, "update_slots")

    def _apply(self, var: Any, accum: Any, lr: Any, grad: Any) -> tuple[Value, ...]:
        weight, squares = _state(var, accum)
        grad, lr = _like(weight, grad, lr)
        squares = squares + grad * grad if self.update_slots else squares
        return store(var, weight - lr * grad / sqrt(squares)), store(accum, squares)


class ApplyProximalAdagrad(Update):
    """(var, accum, lr, l1, l2, grad): Adagrad's step, then the proximal step of the two penalties."""

    def _apply(self, var: Any, accum: Any, lr: Any, l1: Any, l2: Any, grad: Any) -> tuple[Value, ...]:
        weight, squares = _state(var, accum)
        grad, lr, l1, l2 = _like(weight, grad, lr, l1, l2)
        squares = squares + grad * grad
        rate = lr / sqrt(squares)
        return store(var, _shrunk(weight - rate * grad, rate * l1) / (1 + rate * l2)), store(accum, squares)


def _shrunk(x: Value, amount: Value) -> Value:
    return masked(abs_(x) > amount, x - sign(x) * amount)


class ApplyAdadelta(Update):
    """(var, accum, accum_update, lr, rho, epsilon, grad): a step of Adadelta."""

    def _apply(
        self, var: Any, accum: Any, accum_update: Any, lr: Any, rho: Any, epsilon: Any, grad: Any
    ) -> tuple[Value, ...]:
        weight, squares, steps = _state(var, accum, accum_update)
        grad, lr, rho, epsilon = _like(weight, grad, lr, rho, epsilon)
        squares = _blend(squares, grad * grad, rho)
        step = sqrt(steps + epsilon) / sqrt(squares + epsilon) * grad
        steps = _blend(steps, step * step, rho)
        return store(var, weight - lr * step), store(accum, squares), store(accum_update, steps)


class ApplyRMSProp(Update):
    """(var, mean_square, moment, lr, grad, decay, momentum, epsilon): the step of `nn.RMSProp`."""

    def _apply(
        self, var: Any, mean_square: Any, moment: Any, lr: Any, grad: Any, decay: Any, momentum: Any, eps: Any
    ) -> Value:
        weight, square, velocity = _state(var, mean_square, moment)
        grad, lr, decay, momentum, eps = _like(weight, grad, lr, decay, momentum, eps)
        square = store(mean_square, _blend(square, grad * grad, decay))
        return store(var, weight - store(moment, velocity * momentum + lr * grad / sqrt(square + eps)))


class ApplyFtrl(Update):
    """(var, accum, linear, grad, lr, l1, l2, lr_power): a step of follow-the-regularised-leader."""

    def _apply(
        self, var: Any, accum: Any, linear: Any, grad: Any, lr: Any, l1: Any, l2: Any, lr_power: Any
    ) -> Value:
        weight, squares, slope = _state(var, accum, linear)
        grad, lr, l1, l2, lr_power = _like(weight, grad, lr, l1, l2, lr_power)
        before, after = (pow_(x, -lr_power) / lr for x in (squares, store(accum, squares + grad * grad)))
        slope = store(linear, slope + grad - (after - before) * weight)
        return store(var, -_shrunk(slope, l1) / (after + 2 * l2))
