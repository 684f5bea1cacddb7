"""Where a tensor's storage lives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    kind: Literal["cpu", "gpu", "gpu_pinned"]
    index: int = 0

    # By hand, so that the public subclasses equal a plain Place.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.kind == other.kind and self.index == other.index

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __repr__(self) -> str:
        return f"Place(gpu:{self.index})" if self.kind == "gpu" else f"Place({self.kind})"


CPU = Place("cpu")
