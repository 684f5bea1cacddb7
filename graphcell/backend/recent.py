"""A cache of bounded size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the most recently used entries whose weights add up to `capacity`. Its user does the locking."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: T, weight: int = 1) -> None:
        if key not in self._entries:
            self._entries[key] = value, weight
            self._room -= weight
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1][1]
