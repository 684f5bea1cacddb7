"""Where a tensor's storage lives.

In a type, `CPU` means that the tensor was given no place: it is on the default device, and follows any
tensor that it meets. So `device_target` changes no type. One that was put on the CPU has `HOST`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from graphcell.context import _settings


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    kind: Literal["cpu", "host", "gpu", "gpu_pinned"]
    index: int = 0

    # By hand, so that the public subclasses equal a plain Place.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.kind == other.kind and self.index == other.index

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __repr__(self) -> str:
        name = {"gpu": f"gpu:{self.index}", "host": "cpu"}.get(self.kind, self.kind)
        return f"Place({name})"


CPU, HOST = Place("cpu"), Place("host")


def resolved(place: Place) -> Place:
    """Where a value whose type has `place` is, as the user sees it."""
    if place.kind == "cpu" and _settings.device_target == "GPU":
        return Place("gpu", _settings.device_id)
    return CPU if place.kind == "host" else place


def is_gpu(place: Place) -> bool:
    return place.kind == "gpu" or (place.kind == "cpu" and _settings.device_target == "GPU")


def common_place(places: Iterable[Place]) -> Place:
    """Where operands meet. Pinned memory is only a way to a GPU, so it follows as if it were no place."""
    chosen = list(dict.fromkeys(place for place in places if place.kind in ("host", "gpu")))
    if len(chosen) > 1:
        raise PlaceError(
            f"the operands are on different devices, {' and '.join(map(str, chosen))}; move one with `to`"
        )
    return chosen[0] if chosen else CPU


class PlaceError(ValueError, RuntimeError):
    """Tensors that were put on different devices meet."""
