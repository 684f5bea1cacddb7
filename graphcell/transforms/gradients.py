"""`grad`, `value_and_grad`, `GradOperation` and a Cell's own `bprop`. Compiled code parses all of this."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from graphcell.context import _settings
from graphcell.frontend.dispatch import Program
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.compiled import Compilable, new_program
from graphcell.transforms.differentiation import detached, differentiate, recomputed, with_gradient
from graphcell.transforms.gradient_trees import counterparts, structured_like
from graphcell.transforms.trees import tensors_in, with_tensors

# A gradient function is often made anew for each call, so its code is kept with what it differentiates.
_programs: weakref.WeakKeyDictionary[types.CodeType, Program] = weakref.WeakKeyDictionary()


class Transformed(Compilable):
    """A derivative of `fn`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"A gradient is taken of a function or a Cell, not of {type(fn).__name__}.")
        self.fn = fn

    def _program(self) -> Program:
        target: Any = self.fn
        while isinstance(target, types.MethodType | functools.partial):
            if isinstance(target, functools.partial):
                target = target.func
            else:
                target = target.__self__ if isinstance(target.__self__, Compilable) else target.__func__
        if isinstance(target, types.FunctionType):
            code = target.__code__
            return _programs.get(code) or _programs.setdefault(code, new_program(target.__qualname__))
        return target._program() if isinstance(target, Compilable) else super()._program()

    @property
    def _strict(self) -> bool:  # type: ignore[override]
        return getattr(self.fn, "_strict", False) is True


class _Gradient(Transformed):
    def __init__(self, fn: Callable[..., Any], weights: Any, sens_param: bool) -> None:
        super().__init__(fn)
        # An iterator, such as `get_parameters()`, would be empty at the second call.
        is_lasting = weights is None or isinstance(weights, (Tensor, tuple, list))
        self.weights, self.sens_param = weights if is_lasting else weight_list(weights), sens_param

    def _run(
        self, args: Sequence[Any], kwargs: dict[str, Any], positions: Sequence[int], has_aux: bool
    ) -> tuple[Any, list[Any], Any]:
        """The output, the gradient of the argument at each of `positions`, and those of the weights."""
        args, sens = list(args), None
        if self.sens_param:
            if "sens" not in kwargs and not args:
                raise TypeError("With sens_param=True, the last argument is the gradient of the output.")
            sens = kwargs.pop("sens") if "sens" in kwargs else args.pop()
        chosen = [_differentiable(args, position) for position in positions]

        def forward(stand_ins: list[Tensor]) -> tuple[list[Tensor], Any, Any]:
            given = list(args)
            for position, value in zip(positions, with_tensors(chosen, stand_ins)):
                given[position] = value
            output = self.fn(*given, **kwargs)
            differentiated = differentiated_part(output, has_aux)
            seeds = None if sens is None else counterparts(differentiated, sens)
            return tensors_in(differentiated), seeds, output

        output, of_inputs, of_weights = differentiate(forward, tensors_in(chosen), weight_list(self.weights))
        return output, structured_like(chosen, of_inputs) or [], like_weights(self.weights, of_weights)


def weight_list(weights: Any) -> list[Tensor]:
    if weights is None:
        return []
    is_many = hasattr(weights, "__iter__") and not isinstance(weights, Tensor)
    found = list(weights) if is_many else [weights]
    for weight in found:
        if not isinstance(weight, Tensor):
            raise TypeError(
                "The weights must be Parameters, such as those of `net.trainable_params()`, "
                f"not {type(weight).__name__}."
            )
    return found


def like_weights(weights: Any, gradients: list[Tensor]) -> Any:
    return gradients[0] if isinstance(weights, Tensor) else tuple(gradients)


def differentiated_part(output: Any, has_aux: bool) -> Any:
    if has_aux and (not isinstance(output, (tuple, list)) or len(output) < 2):
        raise ValueError("With has_aux=True, the function must return the loss and at least one more value.")
    part = output[0] if has_aux else output
    if not (tensors_in(part) or _is_data(part) or part is None or isinstance(part, (tuple, list, dict))):
        raise TypeError(
            f"The function returns a {type(part).__name__}, which has no gradient. "
            "Return tensors, alone or in tuples, lists, dicts or dataclasses."
        )
    return part


def _is_data(value: Any) -> bool:
    return isinstance(value, (int, float, complex)) or hasattr(value, "__array__")


def _differentiable(args: Sequence[Any], position: int) -> Any:
    if position >= len(args):
        raise ValueError(
            f"The gradient of argument {position} is asked for, but {len(args)} are given by position."
        )
    value = args[position]
    if tensors_in(value):
        return value
    if not _is_data(value):
        raise TypeError(f"Argument {position} is a {type(value).__name__}, which has no gradient.")
    return Tensor(value)


def _positions(grad_position: Any) -> tuple[int, ...]:
    if grad_position is None:
        return ()
    positions = tuple(grad_position) if isinstance(grad_position, (tuple, list)) else (grad_position,)
    for position in positions:
        if isinstance(position, Tensor):
            raise TypeError("grad_position was given tensors. Weights come third: grad(fn, None, weights).")
        if type(position) is not int:
            raise TypeError(f"grad_position must be an int, a tuple of ints or None, got {grad_position!r}.")
        if position < 0 or positions.count(position) > 1:
            raise ValueError(f"grad_position must hold distinct positions from 0 up, got {grad_position!r}.")
    return positions


def require_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"{name} must be True or False, got {flag!r}.")


class _PositionalGradient(_Gradient):
    def __init__(
        self, fn: Any, grad_position: Any, weights: Any, has_aux: bool, with_value: bool, sens_param: bool
    ) -> None:
        super().__init__(fn, weights, sens_param)
        self.positions = _positions(grad_position)
        if not self.positions and weights is None:
            raise ValueError("There is nothing to differentiate: give grad_position or weights.")
        require_flags(has_aux=has_aux, sens_param=sens_param)
        self.has_aux, self.with_value = has_aux, with_value

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        output, of_inputs, of_weights = self._run(args, kwargs, self.positions, self.has_aux)
        found = of_inputs[0] if len(of_inputs) == 1 else tuple(of_inputs)
        if self.weights is not None:
            found = (found, of_weights) if of_inputs else of_weights
        if self.with_value:
            return output, found
        return (found, tuple(output[1:])) if self.has_aux else found


def grad(
    fn: Callable[..., Any],
    grad_position: int | tuple[int, ...] | None = 0,
    weights: Any = None,
    has_aux: bool = False,
    *,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """The gradient of `fn` for the arguments at `grad_position`, for `weights`, or for both as a pair.

    Outputs that are not scalars are summed. With `has_aux` only the first output is differentiated, and
    the result is `(gradients, other outputs)`. With `sens_param` an extra last argument seeds the backward
    pass; MindSpore 1.7 passes that flag third, which works too.
    """
    if isinstance(weights, bool):
        weights, sens_param = None, weights
    return _PositionalGradient(fn, grad_position, weights, has_aux, False, sens_param)


def value_and_grad(
    fn: Callable[..., Any],
    grad_position: int | tuple[int, ...] | None = 0,
    weights: Any = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """Like `grad`, but the result is `(output, gradients)`. The forward pass runs once."""
    return _PositionalGradient(fn, grad_position, weights, has_aux, True, False)


class GradOperation:
    """`GradOperation(...)(fn, weights)(*inputs)` gives the gradient of the first input.

    With `get_all` it gives a tuple for all tensor inputs, with `get_by_list` one for `weights`, and with
    both a pair of those. With `sens_param` an extra last argument seeds the backward pass.
    """

    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        require_flags(get_all=get_all, get_by_list=get_by_list, sens_param=sens_param)
        self.get_all, self.get_by_list, self.sens_param = get_all, get_by_list, sens_param

    def __call__(self, fn: Callable[..., Any], weights: Any = None) -> Callable[..., Any]:
        if self.get_by_list != (weights is not None):
            raise ValueError(
                "GradOperation takes weights if, and only if, it was made with get_by_list=True."
            )
        return _FlaggedGradient(fn, weights, self.sens_param, self.get_all)


class _FlaggedGradient(_Gradient):
    def __init__(self, fn: Any, weights: Any, sens_param: bool, get_all: bool) -> None:
        super().__init__(fn, weights, sens_param)
        self.get_all = get_all

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = args[:-1] if self.sens_param and "sens" not in kwargs else args
        positions = [i for i, arg in enumerate(inputs) if _counts_as_input(arg)]
        if not self.get_all:
            positions = positions[:1] if self.weights is None else []
        _, of_inputs, of_weights = self._run(args, kwargs, positions, False)
        if self.weights is None:
            return of_inputs[0] if of_inputs and not self.get_all else tuple(of_inputs)
        return (tuple(of_inputs), of_weights) if self.get_all else of_weights


def _counts_as_input(value: Any) -> bool:
    if isinstance(value, (int, float)):
        return _settings.grad_for_scalar and not isinstance(value, bool)
    return len(tensors_in(value)) > 0 or hasattr(value, "__array__")


def call_recomputed(fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`fn(*args, **kwargs)`, which a compiled backward pass computes again rather than keep its values.

    Its side effects happen once, and its random numbers are the same both times.
    """
    return recomputed(lambda: fn(*args, **kwargs))


def call_with_bprop(forward: Callable[..., Any], bprop: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`forward(*args)`, whose inputs get their gradients from `bprop(*args, out, dout)`.

    Parameters that `forward` reads get theirs by differentiating it.
    """
    inputs = tensors_in(args)
    output = detached(lambda copies: forward(*with_tensors(args, copies)), inputs)

    def backward(
        inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor | None]:
        found = bprop(
            *with_tensors(args, inputs), with_tensors(output, outputs), structured_like(output, cotangents)
        )
        found = found if isinstance(found, (tuple, list)) else (found,)
        if len(found) != len(args):
            raise ValueError(
                f"bprop must return one gradient for each of {len(args)} inputs, not {len(found)}."
            )
        flat: list[Tensor | None] = []
        for arg, gradient in zip(args, found):
            wanted = tensors_in(arg)
            given = [None] * len(wanted) if gradient is None else counterparts(arg, gradient)
            if len(given) != len(wanted):
                raise ValueError(
                    f"bprop returned {len(given)} gradients for an input with {len(wanted)} tensors."
                )
            flat += given
        return flat

    return with_tensors(output, with_gradient(backward, inputs, tensors_in(output)))
