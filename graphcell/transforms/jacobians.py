"""Products of a function's Jacobian with vectors: `jvp` and `vjp`. Compiled code parses all of this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphcell.tensor.functional import zeros_like
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.differentiation import differentiate, linearize, pulled_back
from graphcell.transforms.gradient_trees import counterparts, structured_like
from graphcell.transforms.gradients import (
    Transformed,
    differentiated_part,
    like_weights,
    require_flags,
    weight_list,
)
from graphcell.transforms.trees import tensors_in, with_tensors


def vjp(fn: Callable[..., Any], *inputs: Any, weights: Any = None, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*inputs)`, and a function from the gradient of that output to a tuple of the inputs' gradients.

    The forward pass runs once, now, and the function may be called any number of times. It takes one
    gradient for each output, or one tuple of them. With `weights` it returns `(of the inputs, of the
    weights)`. With `has_aux` only the first output is differentiated, and the others are a third result.
    """
    _require_tensors(inputs, "vjp")
    require_flags(has_aux=has_aux)
    call = _Call(fn)

    def forward(stand_ins: list[Tensor]) -> tuple[list[Tensor], None, Any]:
        output = call(*with_tensors(inputs, stand_ins))
        return tensors_in(differentiated_part(output, has_aux)), None, output

    output, linearization, saved = linearize(forward, tensors_in(inputs), weight_list(weights))
    differentiated, count = differentiated_part(output, has_aux), len(tensors_in(inputs))

    def pullback(*v: Any) -> Any:
        given = v[0] if len(v) == 1 else v
        found = pulled_back(lambda: _matching(given, differentiated, "output"), linearization, saved)
        of_inputs = structured_like(inputs, found[:count])
        return of_inputs if weights is None else (of_inputs, like_weights(weights, found[count:]))

    return (output[0], pullback, _auxiliary(output)) if has_aux else (output, pullback)


def vjp_at(fn: Callable[..., Any], inputs: Any, v: Any) -> tuple[Any, Any]:
    """`fn(inputs)` and the product of `v` with its Jacobian. This is `ops.vjp`, as MindSpore 1.7 has it.

    `inputs` is a Tensor, or a tuple or list of the arguments, and the product is structured like it.
    """
    return _Backward(fn)(inputs, v)


def jvp(fn: Callable[..., Any], inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(inputs)` and the product of its Jacobian with `v`: how the output changes along `v`.

    `inputs` is a Tensor, or a tuple or list of the arguments, and `v` is structured like it. With `has_aux`
    only the first output is differentiated, and the others are a third result.
    """
    return _Forward(fn)(inputs, v, has_aux)


class _Call(Transformed):
    """In graph mode, even a plain function is compiled."""

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args)


class _Backward(Transformed):
    def _invoke(self, /, inputs: Any, v: Any) -> Any:
        output, pullback = vjp(self.fn, *_arguments(inputs))
        found = pullback(v)
        return output, found[0] if isinstance(inputs, Tensor) else found


class _Forward(Transformed):
    def _invoke(self, /, inputs: Any, v: Any, has_aux: bool) -> Any:
        _require_tensors(_arguments(inputs), "jvp")
        directions = _matching(v, inputs, "input")
        output, pullback, *aux = vjp(self.fn, *_arguments(inputs), has_aux=has_aux)
        # The pullback is linear, so its own gradient is the same everywhere, and is its transpose.
        zeros = [zeros_like(tensor) for tensor in tensors_in(output)]
        _, changes, _ = differentiate(
            lambda u: (tensors_in(pullback(with_tensors(output, u))), directions, None), zeros, []
        )
        return (output, structured_like(output, changes), *aux)


def _arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)


def _auxiliary(output: Sequence[Any]) -> Any:
    return output[1] if len(output) == 2 else tuple(output[1:])


def _require_tensors(inputs: Sequence[Any], name: str) -> None:
    if not inputs:
        raise ValueError(f"{name} needs at least one input.")
    for position, value in enumerate(inputs):
        if not tensors_in(value):
            raise TypeError(f"The inputs of {name} must be Tensors, but input {position} is {value!r}.")


def _matching(v: Any, value: Any, side: str) -> list[Tensor]:
    found = counterparts(value, v)
    shapes, given = [tensor.shape for tensor in tensors_in(value)], [tensor.shape for tensor in found]
    if given != shapes:
        raise ValueError(f"v needs a Tensor for each {side}, of the shapes {shapes}, but it has {given}.")
    return found
