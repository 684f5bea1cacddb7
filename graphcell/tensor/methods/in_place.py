"""The methods that write to their tensor, and return it. Like `t[i] = v`, they reach a slice's source."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphcell.tensor.box import Box
from graphcell.tensor.errors import reported
from graphcell.tensor.methods.arithmetic import Arithmetic
from graphcell.tensor.methods.forwarding import Method, documented, function_named
from graphcell.tensor.methods.shorthands import Shorthands

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


def _writing(compute: Method) -> Method:
    name = compute.__name__

    def write(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = compute(self, *args, **kwargs)
        if result.dtype.kind != self.dtype.kind and not (result.dtype.is_integer and self.dtype.is_integer):
            raise TypeError(f"cannot store {result.dtype.name} in a {self.dtype.name} tensor")
        return self.copy_(result)

    vars(write)["__wrapped__"] = compute
    method = reported(f"Tensor.{name}_")(write)
    return documented(method, f"{name}_", f"`{name}`, with the result written to this tensor.")


class InPlace(Box):
    add_, sub_, mul_ = _writing(Arithmetic.add), _writing(Arithmetic.sub), _writing(Arithmetic.mul)
    div_, clamp_ = _writing(Shorthands.div), _writing(Shorthands.clamp)
    fill_, masked_fill_ = _writing(Shorthands.fill), _writing(Arithmetic.masked_fill)
    scatter_, scatter_add_ = _writing(Shorthands.scatter), _writing(Shorthands.scatter_add)
    index_fill_, index_add_ = _writing(Shorthands.index_fill), _writing(Shorthands.index_add)

    def copy_(self: Any, src: Any) -> Tensor:
        """Write `src` to this tensor, broadcast and cast."""
        self[...] = src
        return self

    def zero_(self) -> Tensor:
        """Write zeros to this tensor."""
        return self.copy_(0)

    def normal_(self, mean: Any = 0, std: Any = 1) -> Tensor:
        """Write draws from a normal distribution to this tensor."""
        return self.copy_(function_named("randn_like")(self) * std + mean)

    def uniform_(self, from_: Any = 0, to: Any = 1) -> Tensor:
        """Write uniform draws between the bounds to this tensor."""
        return self.copy_(function_named("uniform")(self._value.shape, from_, to, dtype=self._value.dtype))
