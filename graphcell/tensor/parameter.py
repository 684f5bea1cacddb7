"""Parameters: the tensors that a Cell owns and an optimizer updates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from graphcell.ir.primitives.elementwise import moved_to
from graphcell.ir.values import Array, NDArray, aligned
from graphcell.tensor.arguments import kind_of, to_flag
from graphcell.tensor.errors import reported
from graphcell.tensor.initializers import initial_value
from graphcell.tensor.operands import duplicate, value_of
from graphcell.tensor.tensor import Tensor

UNNAMED = "Parameter"


class Parameter(Tensor):
    """A named tensor. One made from an initializer takes no memory until it is first used."""

    name: str = UNNAMED
    layerwise_parallel: bool = False
    parallel_optimizer: bool = True

    @reported("Parameter")
    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"the name must be a str, not {kind_of(name)}")
        super().__init__(default_input)
        self._align()
        self.name = UNNAMED if name is None else name
        self.requires_grad = requires_grad
        self.layerwise_parallel = to_flag(layerwise_parallel, "layerwise_parallel")
        self.parallel_optimizer = to_flag(parallel_optimizer, "parallel_optimizer")

    @property
    def requires_grad(self) -> bool:
        """Whether `trainable_params` lists it."""
        return not self._stop_gradient

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self._stop_gradient = not to_flag(flag, "requires_grad")

    @property
    def data(self) -> Self:
        """The Parameter itself. Assigning to it is `set_data`."""
        return self

    @data.setter
    def data(self, data: Any) -> None:
        self.set_data(data)

    def value(self) -> Tensor:
        """The present contents, as a Tensor."""
        return Tensor(self)

    def asnumpy(self) -> NDArray:
        """A copy, because training overwrites the Parameter's own memory."""
        return self._contents().copy()

    @reported("Parameter.set_data")
    def set_data(self, data: Any, slice_shape: bool = False) -> Self:
        """Replace the contents with a number, or with data of the same shape. It may only be cast up.

        `slice_shape=True` is refused: a Parameter has its whole shape on every rank.
        """
        if to_flag(slice_shape, "slice_shape"):
            raise ValueError("takes the whole tensor, also when it is sharded, so slice_shape must be False")
        if (shape := value_of(data).shape) not in (self.shape, ()):
            raise ValueError(f"cannot store the shape {shape} in {self.name!r}, of shape {self.shape}")
        self.assign_value(data)
        self._align()
        return self

    def _align(self) -> None:
        if type(value := self._value) is Array and not value.shared:
            value.data = aligned(value.data)

    def clone(self, init: Any = "same") -> Self:
        """A Parameter like this one, with the same contents or with those of the initializer `init`."""
        same = isinstance(init, str) and init == "same"
        value = duplicate(self._value) if same else initial_value(init, self.shape, self.dtype)
        twin = self._wrap(moved_to(value, self._value.type.place))
        vars(twin).update(self._attributes())
        return twin

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype.name}, "
            f"requires_grad={self.requires_grad})"
        )

    __str__ = __repr__


class ParameterTuple(tuple[Parameter, ...]):
    """A tuple of Parameters. As a Cell's attribute it registers its members."""

    def __new__(cls, iterable: Iterable[Parameter] = ()) -> Self:
        members = super().__new__(cls, iterable)
        for member in members:
            if not isinstance(member, Parameter):
                raise TypeError(f"A ParameterTuple holds only Parameters, not {kind_of(member)}")
        return members

    def clone(self, prefix: str, init: Any = "same") -> ParameterTuple:
        """A clone of each member, named `prefix.name`."""
        if not isinstance(prefix, str):
            raise TypeError(f"The prefix must be a str, not {kind_of(prefix)}")
        clones = ParameterTuple(member.clone(init) for member in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones
