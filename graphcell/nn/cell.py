"""The base class of all networks."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from graphcell.frontend import source
from graphcell.frontend.dispatch import Program
from graphcell.frontend.protocol import Scoped, is_taking_gradient, parsed_as
from graphcell.ir.dtypes import DType, float32
from graphcell.nn.hooks import Hooked
from graphcell.nn.parallel_cell import ParallelCell
from graphcell.nn.precision import PRECISION_FLAGS, with_precision
from graphcell.nn.reporting import note_cell, warn
from graphcell.tensor import functional as F
from graphcell.tensor.applications import require_mode_to_recompute
from graphcell.tensor.arguments import to_flag
from graphcell.tensor.devices import to_place
from graphcell.tensor.errors import USER_ERRORS
from graphcell.tensor.parameter import UNNAMED, Parameter, ParameterTuple
from graphcell.tensor.tensor import Tensor
from graphcell.transforms.compiled import Compilable
from graphcell.transforms.gradients import call_recomputed, call_with_bprop

_AROUND_CONSTRUCT = ("_shard_boundary", "_call_hooks", "_to_float_dtype", "_recomputes")


class Cell(Compilable, Scoped, Hooked, ParallelCell):
    """Subclass it and define `construct`. Cells and Parameters that are attributes belong to it.

    A method `bprop(self, *inputs, out, dout)` replaces the gradient of the inputs.
    """

    training = False
    auto_prefix = True
    requires_grad = False
    _is_plain = True  # until one of `_AROUND_CONSTRUCT` is set, so that a compiled call guards one, not all
    _recomputes = False
    _to_float_dtype: DType | None = None
    _result_precision: DType | None = None  # under `amp`, what its results are cast back to
    _needs_float32 = False  # then it computes in that where `to_float` asks for 16 bits
    _names_prefix = ""  # of its Parameters' names
    _is_reused = False  # whether that comes from a later parent than its first

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        source.remember(vars(cls).get("construct"))

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self.training, self.auto_prefix = False, auto_prefix
        if flags:
            self.add_flags(**flags)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes."""
        advice = " Rename its `forward` to that." if hasattr(self, "forward") else ""
        raise NotImplementedError(f"{type(self).__name__} does not define `construct`.{advice}")

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if self._is_distributed():
                return self._call_distributed(args, kwargs)
            return super()._call(args, kwargs)
        except USER_ERRORS as error:
            if self._names_prefix:
                note_cell(error, self._names_prefix.removesuffix("."), self, args)
            raise

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        bprop = getattr(self, "bprop", None) if is_taking_gradient() else None
        if self._is_plain and bprop is None:
            return self.construct(*args, **kwargs)
        boundary, hooks = self._shard_boundary, self._call_hooks
        if boundary is not None:
            args = boundary.enter(*args)
        if hooks:
            args = self._hooked_inputs(hooks, args)
        forward = self.construct
        if self._to_float_dtype is not None:
            forward = with_precision(forward, self._to_float_dtype, self._result_precision)
        if bprop is not None:
            if kwargs:
                raise TypeError(f"{type(self).__name__} has a bprop, so its arguments must be positional.")
            output = call_with_bprop(forward, bprop, args)
        elif self._recomputes:
            output = call_recomputed(forward, args, kwargs)
        else:
            output = forward(*args, **kwargs)
        if hooks:
            output = self._hooked_output(hooks, args, output)
        return output if boundary is None else boundary.leave(output)

    def _program(self) -> Program:
        if not hasattr(self, "_compiled"):
            self._by_name([(p.name, p) for p in vars(self).values() if isinstance(p, Parameter)])
        return super()._program()

    def compile_and_run(self, *args: Any, **kwargs: Any) -> Any:
        """Call it compiled, whatever the mode."""
        if self._is_distributed():
            return self._call_distributed(args, kwargs)
        return self._call_compiled(args, kwargs)

    def cast(self, x: Any, dtype: DType) -> Tensor:
        """`ops.cast`, which every Cell of MindSpore 1.7 has under this name."""
        return F.cast(x, dtype)

    # ---------------------------------------------------------------- members

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Tensor, np.ndarray)) and not isinstance(value, Parameter):
            present = self.__dict__.get(name)
            if isinstance(present, Parameter):
                present.set_data(value)
                return
        object.__setattr__(self, name, value)
        if name in _AROUND_CONSTRUCT:
            object.__setattr__(self, "_is_plain", False)
        elif isinstance(value, (Cell, Parameter, ParameterTuple)):
            self._name_member(name, value)

    def _name_member(self, name: str, member: Any) -> None:
        if isinstance(member, Cell):
            if self.auto_prefix:
                had_parent = bool(member._names_prefix)
                member.update_parameters_name(f"{self._names_prefix}{name}.")
                if had_parent:
                    member._is_reused = True
        elif isinstance(member, Parameter):
            is_tied = "." in member.name  # it has a path in another Cell, and keeps it
            if member.name == UNNAMED or (self._names_prefix and self.auto_prefix and not is_tied):
                member.name = f"{self._names_prefix}{name}"
        else:
            for position, parameter in enumerate(member):
                if parameter.name == UNNAMED:
                    parameter.name = f"{self._names_prefix}{name}.{position}"

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Name each Parameter under this Cell after its attribute path, with `prefix` in front.

        One that is here only as an optimizer's weight keeps the name that its network gave it.
        """
        cells = self._cells_and_names("", set()) if recurse else [("", self)]
        borrowed = _only_borrowed([cell for _, cell in cells])
        for path, parameter in self.parameters_and_names(expand=recurse):
            if parameter not in borrowed:
                parameter.name = prefix + path
        for path, cell in cells:
            cell._names_prefix = f"{prefix}{path}." if path else prefix
        if self._is_reused:
            self._is_reused = False

    def _borrowed(self) -> Sequence[Parameter]:
        """The Parameters that it holds for another Cell, which names them."""
        return ()

    def insert_child_to_cell(self, child_name: str, child_cell: Cell | None) -> None:
        """Add or replace a child, as the attribute of that name."""
        if child_cell is not None and not isinstance(child_cell, Cell):
            raise TypeError(f"A Cell's child must be a Cell, not {type(child_cell).__name__}.")
        setattr(self, self._member_name(child_name, Cell), child_cell)

    def insert_param_to_cell(self, param_name: str, param: Parameter | None) -> None:
        """Add or replace a Parameter, as the attribute of that name."""
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"Expected a Parameter, not {type(param).__name__}.")
        setattr(self, self._member_name(param_name, Parameter), param)

    def _member_name(self, name: str, kind: type) -> str:
        if not isinstance(name, str):
            raise TypeError(f"A member's name must be a str, not {type(name).__name__}.")
        if not name or "." in name:
            raise KeyError(f"A member's name cannot be empty or contain a dot, got {name!r}.")
        present = getattr(self, name, None)
        if present is not None and not isinstance(present, kind):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}. Use another name.")
        return name

    @property
    def cls_name(self) -> str:
        """The name of its class."""
        return type(self).__name__

    def name_cells(self) -> dict[str, Cell]:
        """The children, by attribute name."""
        return {name: value for name, value in self.__dict__.items() if isinstance(value, Cell)}

    def cells(self) -> list[Cell]:
        """The children."""
        return list(self.name_cells().values())

    def cells_and_names(self, name_prefix: str = "") -> Iterator[tuple[str, Cell]]:
        """This Cell and all under it, each once, with their attribute paths."""
        return iter(self._cells_and_names(name_prefix, set()))

    def _cells_and_names(self, path: str, seen: set[int]) -> list[tuple[str, Cell]]:
        if id(self) in seen:
            return []
        seen.add(id(self))
        found = [(path, self)]
        for name, child in self.name_cells().items():
            found += child._cells_and_names(f"{path}.{name}" if path else name, seen)
        return found

    # ---------------------------------------------------------------- parameters

    def parameters_and_names(
        self, name_prefix: str = "", expand: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, in the order of definition, with its attribute path."""
        cells = self._cells_and_names(name_prefix, set()) if expand else [(name_prefix, self)]
        paths: dict[Parameter, str] = {}
        # One that is an attribute and also in a ParameterTuple, an optimizer's say, goes by the attribute.
        for path, cell in cells:
            for name, value in cell.__dict__.items():
                if isinstance(value, Parameter) and value not in paths:
                    paths[value] = f"{path}.{name}" if path else name
        found: dict[Parameter, str] = {}
        for path, cell in cells:
            for value in cell.__dict__.values():
                for member in value if isinstance(value, ParameterTuple) else (value,):
                    if isinstance(member, Parameter) and member not in found:
                        own = member.name.removeprefix(cell._names_prefix)
                        found[member] = paths.get(member) or (f"{path}.{own}" if path else own)
        return iter([(path, parameter) for parameter, path in found.items()])

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """PyTorch's name for `parameters_and_names`."""
        return self.parameters_and_names(prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """PyTorch's name for `get_parameters`. On an optimizer, `parameters` is a tuple instead."""
        self._warn_of_unowned()
        return self.get_parameters(recurse)

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        """Each Parameter once, in the order of definition. Without `expand`, only this Cell's own."""
        return iter([parameter for _, parameter in self.parameters_and_names(expand=expand)])

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        """The Parameters that require a gradient."""
        self._warn_of_unowned()
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        """The Parameters that require no gradient."""
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
        """The Parameters by name. Two with one name are a ValueError."""
        former = self._former_names()
        return self._by_name([(former.get(p, p.name), p) for p in self.get_parameters(recurse)])

    def _former_names(self) -> dict[Parameter, str]:
        """The names that Parameters had here before a network outside this one took in their Cell."""
        places = [
            (child, f"{cell._names_prefix}{name}." if cell.auto_prefix else child._names_prefix)
            for _, cell in self.cells_and_names()
            for name, child in cell.name_cells().items()
            if child._is_reused
        ]
        named_here = [id(child) for child, prefix in places if child._names_prefix == prefix]
        return {
            parameter: prefix + path
            for child, prefix in places
            if id(child) not in named_here
            for path, parameter in child.parameters_and_names()
            if parameter.name == child._names_prefix + path
        }

    def _by_name(self, named: Iterable[tuple[str, Parameter]]) -> dict[str, Parameter]:
        found: dict[str, Parameter] = {}
        for name, parameter in named:
            if found.setdefault(name, parameter) is not parameter:
                raise ValueError(
                    f"{type(self).__name__} has two Parameters that are named {name!r}. If they come from "
                    "two networks, give each a prefix with `update_parameters_name`."
                )
        return found

    @parsed_as("_warn_of_nothing")
    def _warn_of_unowned(self) -> None:
        owned = set(self.get_parameters())
        for _, cell in self.cells_and_names():
            for name, value in vars(cell).items():
                if any(p.requires_grad and p not in owned for p in _parameters_in(value)):
                    warn(
                        f"{type(cell).__name__}.{name} is a plain {type(value).__name__}, so its Parameters "
                        "are neither trained nor saved. Use nn.CellList, nn.CellDict or ParameterTuple."
                    )

    def _warn_of_nothing(self) -> None:
        """Compiled code would have to guard every list that it looked into."""

    def init_parameters_data(self) -> None:
        """Fill now the Parameters that would be filled on first use."""
        for parameter in self.get_parameters():
            parameter.init_data()

    def to(self, device: Any) -> Self:
        """Move every Parameter, in place, to "cpu", "gpu", "gpu:1" or a Place."""
        if isinstance(device, DType):
            raise TypeError(f"A Cell's `to` takes a device. To compute in {device.name}, use `to_float`.")
        place = to_place(device)
        for parameter in self.get_parameters():
            if (there := parameter._to(place)) is not parameter:
                parameter._value, parameter._exposed = there._value, False
        return self

    # ---------------------------------------------------------------- flags

    def set_train(self, mode: bool = True) -> Self:
        """Set `training` on this Cell and on all under it."""
        if not isinstance(mode, bool):
            raise TypeError(f"set_train takes True or False, got {mode!r}.")
        return self.add_flags_recursive(training=mode)

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Only records the flag: every Cell can be differentiated, in either mode."""
        self.requires_grad = to_flag(requires_grad, "requires_grad")
        return self

    def recompute(
        self,
        *,
        mode: bool = True,
        mp_comm_recompute: bool = True,
        parallel_optimizer_comm_recompute: bool = False,
        recompute_slice_activation: bool = False,
    ) -> Self:
        """Have the backward pass compute this Cell's values again, where it would otherwise keep them."""
        require_mode_to_recompute()
        if (mp_comm_recompute, parallel_optimizer_comm_recompute, recompute_slice_activation) != (1, 0, 0):
            raise ValueError("recompute takes only `mode`: the planner itself places all communication.")
        if to_flag(mode, "mode") and any(cell._recomputes for _, cell in self.cells_and_names()):
            raise RuntimeError(f"recompute was already called on this {type(self).__name__} or a Cell in it.")
        self._recomputes = mode
        return self

    def apply(self, fn: Callable[[Cell], Any]) -> Self:
        """Call `fn` on each Cell under this one, children before their parent, and then on this one."""
        for child in self.name_cells().values():  # a network may well have an attribute `cells`
            child.apply(fn)
        fn(self)
        return self

    def to_float(self, dst_type: Any) -> Self:
        """Have this Cell and all under it compute in float16, bfloat16 or float32.

        Float inputs are cast on the way in, and Parameters where an operator reads them. The Parameters
        themselves, and so their gradients, keep their dtype. Optimizers and loss scaling stay in float32.
        """
        if not any(dst_type is dtype for dtype in PRECISION_FLAGS.values()):
            raise ValueError(f"to_float takes graphcell.float16, bfloat16 or float32, got {dst_type!r}.")
        return self.add_flags_recursive(
            **{flag: dtype is dst_type for flag, dtype in PRECISION_FLAGS.items()}
        )

    def add_flags(self, **flags: Any) -> Self:
        """Set each flag as an attribute. `fp16`, `bf16` and `fp32` choose a precision, like `to_float`."""
        for name, dtype in PRECISION_FLAGS.items():
            if flags.get(name):
                self._to_float_dtype, self._result_precision = float32 if self._needs_float32 else dtype, None
            elif name in flags and self._to_float_dtype is dtype:
                self._to_float_dtype = None
        for name, value in flags.items():
            setattr(self, name, value)
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        """`add_flags` on this Cell and on all under it."""
        for _, cell in self.cells_and_names():
            cell.add_flags(**flags)
        return self

    def extend_repr(self) -> str:
        """What `print` shows between the brackets, before the children."""
        return ""

    def __repr__(self) -> str:
        children = "".join(f"({name}): {child!r}\n" for name, child in self.name_cells().items())
        inside = f"\n{textwrap.indent(children, '  ')}" if children else ""
        return f"{type(self).__name__}<{self.extend_repr()}{inside}>"


def _only_borrowed(cells: list[Cell]) -> set[Parameter]:
    borrowed = {parameter for cell in cells for parameter in cell._borrowed()}
    for cell in cells if borrowed else ():
        borrowed -= set(cell.get_parameters(False)).difference(cell._borrowed())
    return borrowed


def _parameters_in(container: Any, depth: int = 2) -> Iterator[Parameter]:
    """Those under the first few items of a list, tuple or dict. It may be a long one, of data."""
    if depth and isinstance(container, (list, tuple, dict)):
        for item in itertools.islice(container.values() if isinstance(container, dict) else container, 8):
            if isinstance(item, Parameter):
                yield item
            else:
                yield from (
                    item.get_parameters() if isinstance(item, Cell) else _parameters_in(item, depth - 1)
                )
