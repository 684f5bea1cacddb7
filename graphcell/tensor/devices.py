"""The public places, eager mode on each of them, and the meaning of `Tensor.to`'s arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphcell.context import _gpu_checks, _settings
from graphcell.ir import dtypes
from graphcell.ir.autodiff import active_tapes
from graphcell.ir.dtypes import DType
from graphcell.ir.places import CPU, HOST, Place, resolved
from graphcell.ir.primitive import Eager, Params, Primitive, set_default_interpreter
from graphcell.ir.primitives.elementwise import transfer
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, DeviceArray, Value
from graphcell.tensor.arguments import is_numpy_dtype, kind_of, to_flag, to_int
from graphcell.tensor.box import Box


class CPUPlace(Place):
    """The CPU's memory."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """The memory of the GPU with this number."""

    def __init__(self, index: int = 0) -> None:
        super().__init__("gpu", to_int(index, "a GPU's number", minimum=0))


class CUDAPinnedPlace(Place):
    """The CPU's memory, locked so that copies to a GPU are faster."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


def why_unusable(place: Place) -> str | None:
    """What keeps tensors from living in `place`, or None if nothing does."""
    if place == CPU:
        return None
    from graphcell.backend.cuda.driver import why_no_gpu  # programs without a GPU never load that back end

    return why_no_gpu(place.index)


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used."""
    return why_unusable(CUDAPlace(0)) is None


def _require_usable(place: Place) -> None:
    if reason := why_unusable(place):
        raise RuntimeError(f"A tensor cannot be put in {place}: {reason}. Use 'cpu'.")


def moved(x: Value, place: Place, blocking: bool = True) -> Value:
    """`x` itself if it is there already. Unless `blocking`, the copy may only have been queued."""
    if place == resolved(x.type.place):
        return x
    _require_usable(place)
    from graphcell.backend.cuda.arrays import pinned_left_alone, wait_for

    with pinned_left_alone():
        result = transfer(x, place=HOST if place == CPU else place)
    if blocking and isinstance(result, Array):
        wait_for(place if place.kind == "gpu" else resolved(x.type.place))
    return result


def settle(x: Value) -> None:
    """`x` was asked to be where it happens to be. If it had no place, it now stops following others."""
    if x.type.place == CPU and isinstance(x, Array) and not active_tapes() and is_compiled_with_cuda():
        place = resolved(CPU)
        if place == CPU and isinstance(x, DeviceArray):
            x.move_to_host(x.data)
        if place == CPU or not x.shared:
            x.type = TensorType(x.dtype, x.shape, HOST if place == CPU else place)


class _EagerAnywhere(Eager):
    def apply(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Sequence[Value]:
        if _settings.device_target == "CPU" and not _names_a_place(operands, params):
            return Eager.apply(self, primitive, operands, params)
        from graphcell.backend.cuda.eager import evaluate

        return evaluate(primitive, operands, params)


def _names_a_place(operands: Sequence[Value], params: Params) -> bool:
    for operand in operands:
        if operand.type.place.kind != "cpu":
            return True
    return "place" in params or ("type" in params and params["type"].place.kind != "cpu")


set_default_interpreter(_EagerAnywhere())
_gpu_checks.append(lambda index: _require_usable(CUDAPlace(index)))


def to_place(device: Any) -> Place:
    if isinstance(device, Place):
        return device
    if not isinstance(device, str):
        raise ValueError(f"device value error, must be str or a Place such as CPUPlace(), not {device!r}")
    match = re.fullmatch(r"cpu|(gpu|cuda)(?::([0-9]+))?", device.lower())
    if match is None:
        raise ValueError(
            f"The device must be a string which is like 'cpu', 'gpu', 'gpu:1' or 'cuda', not {device!r}"
        )
    return CUDAPlace(int(match[2] or 0)) if match[1] else CPU


_KEYWORDS = ("device", "dtype", "other", "blocking", "non_blocking", "copy")
_NO_MATCH = (
    "No matching signature found. The forms are to(dtype[, blocking]), "
    "to(device[, dtype[, blocking]]) and to(other[, blocking])"
)


def bind_to_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any, Any, bool]:
    """The device, dtype, blocking and copy that a call of `Tensor.to` asks for."""
    if len(args) > 3:
        raise TypeError(f"to() received too many arguments: it takes at most 3, not {len(args)}")
    form = _form(args[0]) if args else ()
    for key in kwargs:
        if key not in _KEYWORDS:
            raise TypeError(f"to() got an unexpected keyword argument {key!r}")
        if key in form[: len(args)]:
            raise TypeError(f"to() got multiple values for argument {key!r}")
    given = {key: value for key, value in (*zip(form, args), *kwargs.items()) if value is not None}
    if len(args) > len(form) or not _is_well_typed(given):
        raise ValueError(_NO_MATCH)
    if "other" in given:
        given.update(device=resolved(given["other"]._value.type.place), dtype=given["other"]._value.dtype)
    if "non_blocking" in given:
        blocking = not to_flag(given["non_blocking"], "non_blocking")
        if bool(given.setdefault("blocking", blocking)) != blocking:
            raise ValueError("blocking and non_blocking contradict each other")
    copy = to_flag(given.get("copy", False), "copy")
    return given.get("device"), given.get("dtype"), given.get("blocking"), copy


def _form(first: Any) -> tuple[str, ...]:
    if isinstance(first, Box):
        return ("other", "blocking")
    names = ("bool_", *[dtype.name for dtype in dtypes.ALL])
    if isinstance(first, DType) or is_numpy_dtype(first) or (isinstance(first, str) and first in names):
        return ("dtype", "blocking")
    return ("device", "dtype", "blocking")


def _is_well_typed(given: Mapping[str, Any]) -> bool:
    if "other" in given and (not isinstance(given["other"], Box) or given.keys() & {"device", "dtype"}):
        return False
    dtype = given.get("dtype", "")
    return (
        isinstance(given.get("device", ""), str | Place)
        and (isinstance(dtype, str | DType) or is_numpy_dtype(dtype))
        and kind_of(given.get("blocking", True)) == "bool"
    )
