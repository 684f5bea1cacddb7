"""The kinds of loader, and each rank's share of one. No sample is repeated, so shares may be uneven."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any


def length_of(loader: Any) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except (TypeError, NotImplementedError):  # as a DataLoader over a stream raises
        return None


def is_dataset(loader: Any) -> bool:
    module = sys.modules.get("graphcell.dataset")
    return module is not None and isinstance(loader, module.Dataset)


def state_of(loader: Any) -> Any:
    return loader.state_dict() if hasattr(loader, "state_dict") else None


def load_state(loader: Any, state: Any) -> None:
    if state is not None and hasattr(loader, "load_state_dict"):
        loader.load_state_dict(state)


def is_shared_out(loader: Any) -> bool:
    """Whether the user has divided it among the ranks."""
    parts = parts_of(loader).values()
    return any(part.is_sharded if is_dataset(part) else hasattr(part, "num_replicas") for part in parts)


def parts_of(loader: Any) -> dict[str, Any]:
    """The loader and what decides its order: the samplers and the dataset of one like PyTorch's."""
    if isinstance(loader, Combined):
        members = enumerate(map(parts_of, loader.loaders))
        return {f"{index}.{name}": part for index, found in members for name, part in found.items()}
    parts = {name: getattr(loader, name, None) for name in ("sampler", "batch_sampler", "dataset")}
    parts["batch_sampler.sampler"] = getattr(parts["batch_sampler"], "sampler", None)
    return {"loader": loader} | {name: part for name, part in parts.items() if part is not None}


class Combined:
    """A dict or list of training loaders as one, whose batches have that form. Shorter ones start again."""

    def __init__(self, loaders: Any) -> None:
        self._keys = list(loaders) if isinstance(loaders, Mapping) else None
        self.loaders = list(loaders.values() if isinstance(loaders, Mapping) else loaders)
        lengths = [length_of(loader) for loader in self.loaders]
        if not lengths or not all(lengths):
            raise ValueError(f"Training loaders that are combined each need a len() above 0, got {lengths}.")
        self._length = max(filter(None, lengths))

    def __len__(self) -> int:
        return self._length

    def state_dict(self) -> dict[Any, Any]:
        return dict(zip(self._keys or itertools.count(), map(state_of, self.loaders)))

    def load_state_dict(self, state: Mapping[Any, Any]) -> None:
        for key, loader in zip(self._keys or itertools.count(), self.loaders):
            load_state(loader, state.get(key))

    def __iter__(self) -> Iterator[Any]:
        cycles = [itertools.chain.from_iterable(itertools.repeat(x, self._length)) for x in self.loaders]
        for batches in itertools.islice(zip(*cycles), self._length):
            yield list(batches) if self._keys is None else dict(zip(self._keys, batches))


class EveryNth:
    """Items `rank`, `rank + size` and so on. Every rank reads all the items, in step with the others."""

    def __init__(self, items: Iterable[Any], rank: int, size: int, copies: bool = False) -> None:
        """`copies` is for a source that may use one buffer for all its items."""
        self._items, self._rank, self._size, self._copies = items, rank, size, copies

    def __iter__(self) -> Iterator[Any]:
        own: list[Any] = []
        for position, item in enumerate(self._items):
            if position % self._size == self._rank:
                own.append(copy.deepcopy(item) if self._copies else item)
            if (position + 1) % self._size == 0:
                yield own.pop()
        yield from own

    def __len__(self) -> int:
        return len(range(self._rank, len(self._items), self._size))  # type: ignore[arg-type]


def share_of(loader: Any, rank: int, size: int, keep_batches: bool) -> Any:
    """Samples are dealt out where the loader lets them be, unless `keep_batches`, and otherwise batches."""
    if is_dataset(loader) and not keep_batches:
        return loader.shard(size, rank, equal=False)
    torch = sys.modules.get("torch.utils.data")
    if (
        torch
        and isinstance(loader, torch.DataLoader)
        and not isinstance(loader.dataset, torch.IterableDataset)
    ):
        return _share_of_torch(loader, torch.BatchSampler, rank, size, keep_batches)
    return EveryNth(loader, rank, size, copies=not isinstance(loader, list | tuple))


def _share_of_torch(loader: Any, batch_sampler: Any, rank: int, size: int, keep_batches: bool) -> Any:
    """Indices are dealt out, so that a rank loads only its own samples."""
    share, batches = copy.copy(loader), loader.batch_sampler
    attributes = vars(share)  # a DataLoader refuses assignments to its samplers
    attributes["_iterator"] = None  # of its persistent workers
    if batches is None:
        attributes["sampler"] = EveryNth(loader.sampler, rank, size)
    elif type(batches) is batch_sampler and not keep_batches:
        samples = EveryNth(batches.sampler, rank, size)
        attributes["batch_sampler"] = batch_sampler(samples, batches.batch_size, batches.drop_last)
    else:
        attributes["batch_sampler"] = EveryNth(batches, rank, size, copies=True)
    return share
