"""From the user's loaders to this rank's batches, in an order that can be resumed."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

from graphcell.train import random_state
from graphcell.train.hooks import overridden
from graphcell.train.loaders import (
    is_dataset,
    is_shared_out,
    length_of,
    load_state,
    parts_of,
    share_of,
    state_of,
)
from graphcell.train.ranks import Ranks

Batches = Generator[Any, None, None]


class Feed:
    """One loader. `length` is the most batches that it has for a rank, and `count` that within the limit.

    Both are None if they are not known.
    """

    def __init__(
        self,
        loader: Any,
        limit: int | float,
        ranks: Ranks,
        deals: bool,
        keep_batches: bool,
        may_be_endless: bool,
    ) -> None:
        is_iterable = isinstance(loader, Iterable) or hasattr(loader, "__getitem__")
        if not is_iterable or isinstance(loader, str | bytes):
            raise TypeError(f"A loader is an iterable of batches, not {type(loader).__name__}.")
        self.loader, self._ranks = loader, ranks
        self._is_dealt = deals and ranks.size > 1 and not is_shared_out(loader)
        self._share = share_of(loader, ranks.rank, ranks.size, keep_batches) if self._is_dealt else loader
        is_limited = isinstance(limit, int)
        # A dataset over a generator is counted by running it.
        is_stream = is_dataset(self._share) and self._share._stage.is_streamed()
        if is_stream and (is_limited or (may_be_endless and limit == 1)):
            self.length = None
            length = max(ranks.gather(len(self._share.take(limit)))) if is_limited else None
        else:
            lengths = ranks.gather(length_of(self._share))
            self.length = length = None if None in lengths else max(lengths)
        self._limit = _batch_limit(limit, length)
        self.count = length if length is None or self._limit is None else min(length, self._limit)
        self._stateful = self._share if is_dataset(self._share) else loader

    @property
    def is_single_use(self) -> bool:
        return isinstance(self.loader, Iterator)

    def generators(self, path: str) -> random_state.Generators:
        found: random_state.Generators = {}
        for name, part in parts_of(self.loader).items():
            found |= random_state.held_by(part, f"{path}.{name}")
        return found

    def state_dict(self) -> Any:
        return state_of(self._stateful)

    def load_state_dict(self, state: Any) -> None:
        load_state(self._stateful, state)

    def agree_on_order(self) -> None:
        """Shares are disjoint only if every rank shuffles alike."""
        if self._is_dealt and not isinstance(self.loader, list | tuple):
            generators = random_state.of_libraries() | self.generators("")
            states, own = self._ranks.broadcast((random_state.states(generators), self.state_dict()))
            random_state.restore(generators, states)
            self.load_state_dict(own)

    def discard(self, count: int) -> None:
        """Move an iterator on."""
        collections.deque(itertools.islice(self._share, count), maxlen=0)

    def batches(self, epoch: int, skip: int = 0) -> Batches:
        """One pass. The first `skip` batches have been left behind when this returns.

        Closing it lets the loader's threads and processes go, which a stored exception would otherwise keep.
        """
        for part in {id(part): part for part in parts_of(self.loader).values()}.values():
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        remaining = None if self._limit is None else max(self._limit - skip, 0)
        if is_dataset(self._share):
            self._share.set_epoch(epoch, skip)
            return (batch for batch in itertools.islice(self._share, remaining))
        items = iter(self._share)
        collections.deque(itertools.islice(items, skip), maxlen=0)
        return (batch for batch in itertools.islice(items, remaining))


def _batch_limit(limit: int | float, length: int | None) -> int | None:
    if isinstance(limit, int):
        return limit
    if limit in (0, 1):
        return None if limit else 0
    if length is None:
        raise ValueError(f"A limit of {limit} is a fraction, but the loader has no len(). Give a count.")
    if length and not int(length * limit):
        raise ValueError(f"A limit of {limit} leaves none of the loader's {length} batches.")
    return int(length * limit)


def loader_source(given: Any, name: str, *owners: Any) -> Callable[[], Any] | None:
    """What gives the loader: the argument, or else the first of `owners` that has the method `name`."""
    if given is not None:
        return lambda: given
    return next(filter(None, (overridden(owner, name) for owner in owners)), None)


def several_loaders(loaders: Any, expected: bool = False) -> bool:
    """Tells a list of loaders from a list of batches. Lists of lists are loaders only where `expected`."""

    def is_loader(item: Any) -> bool:
        if isinstance(item, list):
            return expected and all(isinstance(batch, tuple | list | Mapping) for batch in item)
        is_batch = isinstance(item, tuple | Mapping | str | bytes) or hasattr(type(item), "__array__")
        return isinstance(item, Iterable) and not is_batch

    return isinstance(loaders, list | tuple) and len(loaders) > 0 and all(map(is_loader, loaders))
