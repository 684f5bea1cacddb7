"""The base class of the operators, which MindSpore calls primitives. They are built on the IR's."""

from __future__ import annotations

from typing import Any, ClassVar, Literal, Self

from graphcell.ir.primitive import state
from graphcell.ir.primitives.operators import Strategy
from graphcell.ir.values import NotConcreteError, Value
from graphcell.tensor.applications import apply_recorded, is_recorded, recomputing, require_mode_to_recompute
from graphcell.tensor.arguments import to_flag
from graphcell.tensor.errors import USER_ERRORS, locate
from graphcell.tensor.precision import in_precision, precision
from graphcell.tensor.tensor import Tensor


class Primitive:
    """An operator: attributes go to the constructor, and inputs to the call.

    To define your own, see `PrimitiveWithInfer` and `Custom`.
    """

    # What an instance does depends only on its `__dict__`. Our subclasses define `_apply`, which takes
    # the user's inputs and returns an IR value, a tuple of them, or any other object.
    name: str = "Primitive"
    in_strategy: Strategy | None = None
    out_strategy: Strategy | None = None
    _recomputes = False
    # Which inputs it casts in a Cell that `to_float` was called on.
    _casts: ClassVar[Literal["nothing", "parameters", "floats"]] = "parameters"

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if self._recomputes and state.interpreter.symbolic and not state.origin.recomputed:
            with recomputing():
                return Primitive.__call__(self, *inputs, **named)
        if precision.dtype is not None and self._casts != "nothing":
            inputs, named = in_precision((inputs, named), precision.dtype, self._casts == "parameters")
        try:
            if is_recorded():
                return _as_tensors(apply_recorded(self, inputs, named))
            return _as_tensors(self._apply(*inputs, **named))
        except USER_ERRORS as error:
            locate(error, self.name, (*inputs, *named.values()))
            raise

    def _apply(self, *inputs: Any, **named: Any) -> Any:
        if state.interpreter.symbolic and type(self).__call__ is not Primitive.__call__:
            raise NotConcreteError(f"the kernel of {self.name} is Python code")
        raise NotImplementedError(f"The operator {self.name} has no implementation.")

    def shard(self, in_strategy: Strategy | None = None, out_strategy: Strategy | None = None) -> Self:
        """Say into how many slices each axis of each input, and of each output, is cut."""
        for strategy in (in_strategy, out_strategy):
            if strategy is not None and not is_strategy(strategy):
                raise TypeError(f"A strategy for {self.name} is a tuple of tuples of ints, got {strategy!r}")
        if in_strategy is None and out_strategy is not None:
            raise ValueError(f"{self.name} cannot have an out_strategy without an in_strategy.")
        self.in_strategy, self.out_strategy = in_strategy, out_strategy
        return self

    def recompute(self, mode: bool = True) -> Self:
        """Have the backward pass compute this operator's values again, and not keep them."""
        require_mode_to_recompute()
        self._recomputes = to_flag(mode, "mode")
        return self

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. One that only MindSpore reads, such as `primitive_target`, has no effect."""
        setattr(self, name, value)
        return self

    def init_prim_io_names(self, inputs: list[str], outputs: list[str]) -> None:
        """Record the names as `input_names` and `output_names`."""
        self.input_names, self.output_names = tuple(inputs), tuple(outputs)

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, by name."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.attrs.items())})"


def _as_tensors(result: Any) -> Any:
    if isinstance(result, tuple) and result and isinstance(result[0], Value):
        return tuple(map(Tensor._wrap, result))
    return Tensor._wrap(result) if isinstance(result, Value) else result


def is_strategy(strategy: Any) -> bool:
    return isinstance(strategy, tuple) and all(
        isinstance(counts, tuple) and all(type(count) is int for count in counts) for counts in strategy
    )
