"""The public places, and the meaning of `Tensor.to`'s arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphcell.ir import dtypes
from graphcell.ir.dtypes import DType
from graphcell.ir.places import CPU, Place
from graphcell.ir.primitives.elementwise import transfer
from graphcell.ir.values import Value
from graphcell.tensor.arguments import is_numpy_dtype, kind_of, to_flag, to_int
from graphcell.tensor.box import Box


class CPUPlace(Place):
    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    def __init__(self, index: int = 0) -> None:
        super().__init__("gpu", to_int(index, "a GPU's number", minimum=0))


class CUDAPinnedPlace(Place):
    def __init__(self) -> None:
        super().__init__("gpu_pinned")


def why_unusable(place: Place) -> str | None:
    """What keeps tensors from living in `place`, or None if nothing does."""
    return None if place == CPU else "graphcell has no GPU back end"


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used."""
    return why_unusable(CUDAPlace(0)) is None


def moved(x: Value, place: Place) -> Value:
    if place == x.type.place:
        return x
    if reason := why_unusable(place):
        raise RuntimeError(f"A tensor cannot be put in {place}: {reason}. Use 'cpu'.")
    return transfer(x, place=place)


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
        given.update(device=given["other"]._value.type.place, dtype=given["other"]._value.dtype)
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
