"""Finds each Parameter's tensor in a checkpoint, and writes all of them or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphcell import log
from graphcell.ir import dtypes
from graphcell.ir.values import NDArray
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.parallel import slices
from graphcell.tensor.parameter import Parameter
from graphcell.tensor.tensor import Tensor
from graphcell.train.serialization.errors import CheckpointError

_OWNER = "load_param_into_net"
_MAX_LISTED = 8


class Leftovers(NamedTuple):
    """MindSpore 2's pair. Like the list of MindSpore 1.7, it is false when the net got everything."""

    not_loaded: list[str]
    unused: list[str]

    def __bool__(self) -> bool:
        return bool(self.not_loaded)


def load_param_into_net(net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False) -> Leftovers:
    """Copy tensors into the Parameters of the same names. Gives `(not loaded, unused)`, as lists of names.

    Unless `strict_load`, the names may all differ by one prefix, and floats and integers are converted to
    their Parameter's width. If any tensor does not fit, this raises `CheckpointError` and changes nothing.
    """
    arguments.instance(_OWNER, "net", net, Cell, "a Cell")
    arguments.instance(_OWNER, "parameter_dict", parameter_dict, Mapping, "a dict")
    for name, value in parameter_dict.items():
        arguments.instance(_OWNER, "parameter_dict", name, str, "keyed by str")
        arguments.instance(_OWNER, name, value, Tensor | np.ndarray | str, "a Parameter")
    tensors = {name: value for name, value in parameter_dict.items() if not isinstance(value, str)}
    parameters = net.parameters_dict()
    sources = {name: name for name in parameters if name in tensors}
    if not arguments.flag(_OWNER, "strict_load", strict_load):
        # A Cell inside another has longer names than it has alone. Once any name matches, though, a prefix
        # marks something else, such as an optimizer's "moments.".
        names = {parameter: name for name, parameter in parameters.items()}
        paths = {path: names[parameter] for path, parameter in net.parameters_and_names()}
        for endings in {name: name for name in parameters}, paths:
            sources = sources or _under_one_prefix(endings, tensors)
    arrays = [(parameters[name], whole_array(tensors[source])) for name, source in sources.items()]
    assign(arrays, convert=not strict_load)

    used = set(sources.values())
    missing = [name for name in parameters if name not in sources]
    if missing:
        log.warning(f"The checkpoint lacks {len(missing)} of the net's Parameters: {_listed(missing, ', ')}")
    return Leftovers(missing, [name for name in parameter_dict if name not in used])


def _under_one_prefix(endings: Mapping[str, str], saved: Iterable[str]) -> dict[str, str]:
    """The saved name for each Parameter's, if one prefix to their `endings` fits better than any other."""
    fits: dict[str, dict[str, str]] = defaultdict(dict)
    for source in saved:
        for cut in 0, *(index + 1 for index, letter in enumerate(source) if letter == "."):
            if source[cut:] in endings:
                fits[source[:cut]][endings[source[cut:]]] = source
    ranked = sorted((-len(fit), prefix.count("."), prefix) for prefix, fit in fits.items())
    if not ranked or (len(ranked) > 1 and ranked[0][:2] == ranked[1][:2]):
        return {}
    return fits[ranked[0][2]]


def whole_array(tensor: Tensor | NDArray) -> NDArray:
    """The contents, for reading only. For a sliced tensor, every rank must call this."""
    return slices.whole_array(tensor) if isinstance(tensor, Tensor) else tensor


def assign(pairs: Iterable[tuple[Parameter, NDArray]], convert: bool = True) -> None:
    """Write each array into its Parameter, once it is known that all of them fit."""
    ready, problems = [], []
    for parameter, array in pairs:
        try:
            ready.append((parameter, Tensor(_fitted(array, parameter, convert))))
        except CheckpointError as problem:
            problems.append(f"{parameter.name!r} {problem}")
    if problems:
        lines = _listed(problems, "\n  ")
        raise CheckpointError(f"The checkpoint does not fit the net, so nothing was loaded:\n  {lines}")
    while ready:  # frees each copy as soon as it is used
        parameter, tensor = ready.pop()
        parameter.set_data(tensor)


def _fitted(array: NDArray, parameter: Parameter, convert: bool) -> NDArray:
    saved, wanted, shape = dtypes.from_numpy(array.dtype), parameter.dtype, parameter.shape
    mismatch = (
        f"is {wanted.name}{list(shape)} in the net and {saved.name}{list(array.shape)} in the checkpoint"
    )
    if array.shape != shape and {array.shape, shape} != {(), (1,)}:
        raise CheckpointError(mismatch)
    if saved is wanted:
        return array.reshape(shape)
    if not (saved.kind == wanted.kind or (saved.is_integer and wanted.is_integer)):
        raise CheckpointError(mismatch)
    if not convert:
        raise CheckpointError(f"{mismatch}, and strict_load=True converts nothing")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted.numpy)
        lost = converted != array if wanted.is_integer else np.isinf(converted) & np.isfinite(array)
    if lost.any():
        raise CheckpointError(f"{mismatch}, where it holds {array[lost].flat[0]}, which is out of range")
    return converted.reshape(shape)


def _listed(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return separator.join(items[:_MAX_LISTED] + more)
