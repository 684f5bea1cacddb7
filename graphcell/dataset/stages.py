"""The stages of a pipeline.

A pass has two halves. `tickets` says which items come, in what order, and is cheap. `load` turns some
tickets into data. So shuffling, sharding and skipping never touch the data, and a batch loads at once.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from graphcell.dataset.columns import Column, copied_columns, row_of, stacked
from graphcell.dataset.randomness import derive

Ticket = tuple[int, Any]  # the key of the item's random numbers, and whatever its stage needs to load it


class Stage:
    inputs: tuple[Stage, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def tickets(self, key: int) -> Iterator[Ticket]:
        """One pass, which is a function of `key`."""
        raise NotImplementedError

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        """Arrays that the caller may overwrite."""
        raise NotImplementedError

    def size(self, forever: float) -> float:
        """The number of items, where an endless repeat counts as `forever` passes."""
        return self._counted

    @cached_property
    def _counted(self) -> int:
        return sum(1 for _ in self.tickets(0))

    def is_streamed(self) -> bool:
        """Whether only a pass can tell its size."""
        return any(stage.is_streamed() for stage in self.inputs)

    def describe(self, ticket: Ticket) -> str:
        """Where an item came from, for errors."""
        return "a row"

    def sharded(self, count: int, index: int, equal: bool) -> Stage:
        return Shard(self, count, index, equal)

    def all_stages(self) -> Iterator[Stage]:
        yield self
        for stage in self.inputs:
            yield from stage.all_stages()


@dataclass(eq=False)
class Step(Stage):
    """A stage with one input, which it passes on unless it says otherwise."""

    parent: Stage

    def __post_init__(self) -> None:
        self.inputs = (self.parent,)

    @property
    def names(self) -> tuple[str, ...]:
        return self.parent.names

    def tickets(self, key: int) -> Iterator[Ticket]:
        return self.parent.tickets(key)

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        return self.parent.load(tickets)

    def size(self, forever: float) -> float:
        return self.parent.size(forever)

    def describe(self, ticket: Ticket) -> str:
        return self.parent.describe(ticket)


class OrderKeeping(Step):
    """Sharding passes through it, so that the samples are dealt out and not the batches."""

    def sharded(self, count: int, index: int, equal: bool) -> Stage:
        return replace(self, parent=self.parent.sharded(count, index, equal))


def keyed(key: int, payloads: Iterable[Any]) -> Iterator[Ticket]:
    return zip(itertools.count(key), payloads)


def chunks(tickets: Iterator[Ticket], size: int) -> Iterator[list[Ticket]]:
    return iter(lambda: list(itertools.islice(tickets, size)), [])


def _parts(total: float, size: int, round_up: bool) -> float:
    return total if total == math.inf else (total + (size - 1) * round_up) // size


# -------------------------------------------------------------------- order


@dataclass(eq=False)
class Shuffle(Step):
    buffer_size: int

    def tickets(self, key: int) -> Iterator[Ticket]:
        source, generator = self.parent.tickets(derive(key, "shuffle")), random.Random(key)
        buffer = list(itertools.islice(source, self.buffer_size))
        for ticket in source:
            slot = int(generator.random() * len(buffer))
            yield buffer[slot]
            buffer[slot] = ticket
        generator.shuffle(buffer)
        yield from buffer


@dataclass(eq=False)
class Shard(Step):
    count: int
    index: int
    equal: bool

    def tickets(self, key: int) -> Iterator[Ticket]:
        first: list[Ticket] = []
        for dealt in chunks(self.parent.tickets(key), self.count):
            first = first or dealt
            if self.index < len(dealt):
                yield dealt[self.index]
            elif self.equal:
                yield first[(self.index - len(dealt)) % len(first)]

    def size(self, forever: float) -> float:
        return _parts(self.parent.size(forever) - (0 if self.equal else self.index), self.count, True)


@dataclass(eq=False)
class Repeat(OrderKeeping):
    count: int | None

    def tickets(self, key: int) -> Iterator[Ticket]:
        for number in itertools.islice(itertools.count(), self.count):
            tickets = self.parent.tickets(derive(key, number) if number else key)
            if (first := next(tickets, None)) is None:
                return
            yield first
            yield from tickets

    def size(self, forever: float) -> float:
        once = self.parent.size(forever)
        return once and once * (self.count or forever)


@dataclass(eq=False)
class Slice(Step):
    start: int
    stop: int | None

    def tickets(self, key: int) -> Iterator[Ticket]:
        return itertools.islice(self.parent.tickets(key), self.start, self.stop)

    def size(self, forever: float) -> float:
        if self.stop is None:
            return max(self.parent.size(forever) - self.start, 0)
        if self.is_streamed():  # which may never end
            return self._counted
        return max(min(self.parent.size(math.inf), self.stop) - self.start, 0)


@dataclass(eq=False)
class Subset(Step):
    """The items at some positions of one fixed pass. Their random transforms still vary."""

    fixed_key: int
    positions: frozenset[int]

    def tickets(self, key: int) -> Iterator[Ticket]:
        numbered = enumerate(self.parent.tickets(self.fixed_key))
        return keyed(key, (payload for position, (_, payload) in numbered if position in self.positions))

    def size(self, forever: float) -> float:
        return len(self.positions)


# -------------------------------------------------------------------- contents


@dataclass(eq=False)
class Batch(OrderKeeping):
    batch_size: int
    drop_remainder: bool

    def tickets(self, key: int) -> Iterator[Ticket]:
        for members in chunks(self.parent.tickets(key), self.batch_size):
            if len(members) == self.batch_size or not self.drop_remainder:
                yield members[0][0], members

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        batches = [map(stacked, self.parent.load(members), self.names) for _, members in tickets]
        return [list(column) for column in zip(*batches)]

    def size(self, forever: float) -> float:
        return _parts(self.parent.size(forever), self.batch_size, not self.drop_remainder)

    def describe(self, ticket: Ticket) -> str:
        return "a batch"


@dataclass(eq=False)
class Project(OrderKeeping):
    positions: tuple[int, ...]
    new_names: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.new_names

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        columns = self.parent.load(tickets)
        return [columns[position] for position in self.positions]


@dataclass(eq=False)
class Prefetch(OrderKeeping):
    """Only a mark. The iterator runs the whole pipeline ahead."""

    depth: int


@dataclass(eq=False)
class Filter(Step):
    """It must load a row to judge it, so its tickets carry the row itself."""

    predicate: Callable[..., Any]
    positions: tuple[int, ...]

    def tickets(self, key: int) -> Iterator[Ticket]:
        for ticket in self.parent.tickets(key):
            row = row_of(self.parent.load([ticket]), 0)
            if self.predicate(*(row[position] for position in self.positions)):
                yield ticket[0], (row, self.parent.describe(ticket))

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        return copied_columns([row for _, (row, _) in tickets])

    def size(self, forever: float) -> float:
        endless = not self.parent.is_streamed() and self.parent.size(math.inf) == math.inf
        return math.inf if endless else self._counted

    def is_streamed(self) -> bool:
        return True

    def describe(self, ticket: Ticket) -> str:
        return ticket[1][1]


# -------------------------------------------------------------------- several inputs


@dataclass(eq=False)
class Concat(Stage):
    inputs: tuple[Stage, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs[0].names

    def tickets(self, key: int) -> Iterator[Ticket]:
        for number, stage in enumerate(self.inputs):
            for own_key, payload in stage.tickets(derive(key, "concat", number)):
                yield own_key, (stage, payload)

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        rows: dict[int, list[Any]] = {}
        for stage in dict.fromkeys(self.inputs):
            own = {at: (key, payload) for at, (key, (owner, payload)) in enumerate(tickets) if owner is stage}
            columns = stage.load(list(own.values())) if own else []
            rows |= {at: row_of(columns, index) for index, at in enumerate(own)}
        return [list(column) for column in zip(*(rows[at] for at in range(len(tickets))))]

    def size(self, forever: float) -> float:
        return sum(stage.size(forever) for stage in self.inputs)

    def describe(self, ticket: Ticket) -> str:
        key, (stage, payload) = ticket
        return stage.describe((key, payload))


@dataclass(eq=False)
class Zip(Stage):
    """All inputs get one key, so sources of one length shuffle alike and their rows stay together."""

    inputs: tuple[Stage, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for stage in self.inputs for name in stage.names)

    def tickets(self, key: int) -> Iterator[Ticket]:
        rows = zip(*(stage.tickets(key) for stage in self.inputs))
        return ((row[0][0], [payload for _, payload in row]) for row in rows)

    def load(self, tickets: Sequence[Ticket]) -> list[Column]:
        return [
            column
            for number, stage in enumerate(self.inputs)
            for column in stage.load([(key, payloads[number]) for key, payloads in tickets])
        ]

    def size(self, forever: float) -> float:
        shortest = min(stage.size(math.inf) for stage in self.inputs)
        return shortest if shortest < math.inf else min(stage.size(forever) for stage in self.inputs)
