"""`Dataset`: the public face of a chain of stages, and the owner of its seed and epoch."""

from __future__ import annotations

import builtins
import itertools
import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphcell.dataset import config, stages
from graphcell.dataset.columns import row_of, to_names, to_workers
from graphcell.dataset.iterators import EpochIterator, Row, as_tensors, one_pass
from graphcell.dataset.mapping import Map
from graphcell.dataset.randomness import derive
from graphcell.dataset.transforms.base import flattened
from graphcell.nn import arguments

__all__ = ["Dataset", "zip"]

Names = str | Sequence[str]
S = TypeVar("S", bound=stages.Stage)


class Dataset:
    """Rows with named columns. Iterating gives a list of Tensors for each row.

    The methods that shape the data return a new Dataset. A pass's order and its random transforms are a
    function of the seed and the epoch, and each pass counts the epoch up. Start from a source, such as
    `GeneratorDataset`: this constructor is not for users.
    """

    def __init__(self, stage: stages.Stage) -> None:
        self._stage = stage
        self._epoch = self._skip = 0
        self._pinned_seed: int | None = None
        self._spare_seed = secrets.randbits(48)
        self._classes: Mapping[str, int] | None = None

    def _then(self, stage: stages.Stage) -> Dataset:
        result = Dataset(stage)
        result._pinned_seed, result._classes = self._pinned_seed, self._classes
        return result

    # ---------------------------------------------------------------- contents

    def map(
        self,
        operations: Any,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        column_order: Names | None = None,
        num_parallel_workers: int | None = None,
        python_multiprocessing: bool = False,
        *,
        max_rowsize: int | None = None,
    ) -> Dataset:
        """Apply a callable, or a list of them in turn, to the arrays of `input_columns` in each row.

        The default is the first column. A callable returns a tuple for several `output_columns`.
        `num_parallel_workers` threads share the built-in transforms of large images. Your own functions
        always run in order, so `python_multiprocessing` and `max_rowsize` have no effect.
        """
        names = self._stage.names
        inputs = (
            names[:1] if input_columns is None else to_names("map", "input_columns", input_columns, names)
        )
        outputs = inputs if output_columns is None else to_names("map", "output_columns", output_columns)
        arguments.flag("map", "python_multiprocessing", python_multiprocessing)
        workers = to_workers("map", num_parallel_workers)
        stage = Map(self._stage, flattened("map", operations), inputs, outputs, workers)
        to_names("map", "output_columns", stage.names)
        return self._then(stage) if column_order is None else self._then(stage).project(column_order)

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_workers: int | None = None
    ) -> Dataset:
        """Stack consecutive rows along a new first axis. `num_parallel_workers` has no effect."""
        to_workers("batch", num_parallel_workers)
        size = arguments.integer("batch", "batch_size", batch_size)
        return self._then(
            stages.Batch(self._stage, size, arguments.flag("batch", "drop_remainder", drop_remainder))
        )

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: int | None = None,
    ) -> Dataset:
        """Keep the rows for which `predicate` of `input_columns`, by default all of them, is true.

        `num_parallel_workers` has no effect.
        """
        to_workers("filter", num_parallel_workers)
        positions = self._positions("filter", self._stage.names if input_columns is None else input_columns)
        arguments.function("filter", "predicate", predicate)
        return self._then(stages.Filter(self._stage, predicate, positions))

    def project(self, columns: Names) -> Dataset:
        """Keep these columns, in this order."""
        names = to_names("project", "columns", columns)
        return self._then(stages.Project(self._stage, self._positions("project", names), names))

    def rename(self, input_columns: Names, output_columns: Names) -> Dataset:
        """Give columns new names."""
        old = to_names("rename", "input_columns", input_columns, self._stage.names)
        new = to_names("rename", "output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename needs a new name for each of {list(old)}, got {list(new)}.")
        names = [new[old.index(name)] if name in old else name for name in self._stage.names]
        positions = tuple(range(len(names)))
        return self._then(stages.Project(self._stage, positions, to_names("rename", "output_columns", names)))

    def _positions(self, owner: str, columns: Names) -> tuple[int, ...]:
        names = self._stage.names
        return tuple(names.index(name) for name in to_names(owner, "columns", columns, names))

    # ---------------------------------------------------------------- order

    def shuffle(self, buffer_size: int) -> Dataset:
        """Draw each row at random from the next `buffer_size`."""
        return self._then(
            stages.Shuffle(self._stage, arguments.integer("shuffle", "buffer_size", buffer_size))
        )

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes as one, each shuffled anew. None or -1 repeats for ever."""
        times = None if count in (None, -1) else arguments.integer("repeat", "count", count)
        return self._then(stages.Repeat(self._stage, times))

    def take(self, count: int = -1) -> Dataset:
        """The first `count` rows of each pass, or all of them for -1."""
        stop = None if count == -1 else arguments.integer("take", "count", count, least=0)
        return self._then(stages.Slice(self._stage, 0, stop))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` rows of each pass."""
        return self._then(stages.Slice(self._stage, arguments.integer("skip", "count", count, least=0), None))

    def shard(self, num_shards: int, shard_id: int, equal: bool = True) -> Dataset:
        """Every `num_shards`-th sample, from `shard_id`. After `batch` it still deals out samples.

        With `equal`, short shards wrap round to the first samples. Without it, each sample comes once.
        """
        count, index = to_shard("shard", num_shards, shard_id)
        result = self._then(self._stage.sharded(count, index, arguments.flag("shard", "equal", equal)))
        result._epoch = self._epoch
        return result

    def prefetch(self, size: int = 2) -> Dataset:
        """Have a thread run the whole pipeline up to `size` items ahead of its reader."""
        return self._then(stages.Prefetch(self._stage, arguments.integer("prefetch", "size", size)))

    # ---------------------------------------------------------------- several datasets

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Parts with these numbers or shares of the rows. Each keeps its rows, and their order, for good."""
        total = len(self)
        arguments.instance("split", "sizes", sizes, list | tuple, "a list of numbers")
        whole = total if all(isinstance(size, int | np.integer) for size in sizes) else 1
        if not math.isclose(sum(arguments.positive("split", "sizes", size) for size in sizes), whole):
            raise ValueError(f"split: 'sizes' must add up to 1 or to the {total} rows, got {list(sizes)}.")
        ends = [round(end * total / whole) for end in itertools.accumulate(sizes)]
        if len({0, *ends}) <= len(ends):
            raise ValueError(f"split: {list(sizes)} of {total} rows leaves a part empty.")
        # Never a random seed: another process, or a resumed run, must find the same parts.
        key = derive(config.get_seed() or 0, "split")
        shuffled = arguments.flag("split", "randomize", randomize)
        order = np.random.default_rng(derive(key)).permutation(total) if shuffled else np.arange(total)
        parts = np.split(order, ends[:-1])
        return tuple(self._then(stages.Subset(self._stage, key, frozenset(part.tolist()))) for part in parts)

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """This one's rows, and then those of others that have the same columns. `a + b` does the same."""
        others = _listed("concat", datasets)
        for other in others:
            if set(other._stage.names) != set(self._stage.names):
                raise ValueError(
                    f"concat got the columns {self.get_col_names()} and {other.get_col_names()}."
                )
        return self._then(
            stages.Concat((self._stage, *(d.project(self._stage.names)._stage for d in others)))
        )

    __add__ = concat

    def zip(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """This one's columns beside those of others, for as long as the shortest lasts."""
        stage = stages.Zip((self._stage, *(other._stage for other in _listed("zip", datasets))))
        to_names("zip", "datasets", stage.names)
        return self._then(stage)

    # ---------------------------------------------------------------- iteration

    def __iter__(self) -> Iterator[list[Any]]:
        return (as_tensors(row) for row in self._start_pass())

    def create_tuple_iterator(
        self,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = True,
        *,
        columns: Names | None = None,
    ) -> Iterator[list[Any]]:
        """Gives a list for each row. It stops after each pass, and can be used `num_epochs` times.

        Rows are always the caller's own, so `do_copy` has no effect.
        """
        positions = self._positions("An iterator", self._stage.names if columns is None else columns)
        return self._iterator(num_epochs, output_numpy, lambda row: [row[at] for at in positions])

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = True
    ) -> Iterator[dict[str, Any]]:
        """Like `create_tuple_iterator`, with a dict for each row."""
        return self._iterator(
            num_epochs, output_numpy, lambda row: dict(builtins.zip(self._stage.names, row))
        )

    def _iterator(self, num_epochs: int, output_numpy: bool, arrange: Callable[[Row], Any]) -> EpochIterator:
        convert = list if arguments.flag("An iterator", "output_numpy", output_numpy) else as_tensors
        return EpochIterator(lambda: (arrange(convert(row)) for row in self._start_pass()), num_epochs)

    def _start_pass(self) -> Iterator[Row]:
        rows = one_pass(self._stage, derive(self._seed(), self._epoch), self._skip)
        self._epoch, self._skip = self._epoch + 1, 0
        return rows

    # ---------------------------------------------------------------- repeating a run

    def set_epoch(self, epoch: int, skip: int = 0) -> None:
        """Make the next pass that of `epoch`, without its first `skip` items, which are not loaded."""
        skip = arguments.integer("set_epoch", "skip", skip, least=0)
        self._epoch, self._skip = arguments.integer("set_epoch", "epoch", epoch, least=0), skip

    def state_dict(self) -> dict[str, int]:
        """The seed, and the epoch of the next pass."""
        return {"seed": self._seed(), "epoch": self._epoch}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Go on from a `state_dict`, whatever seed is set."""
        seed = arguments.integer("load_state_dict", "seed", state["seed"], least=0)
        self.set_epoch(state["epoch"])
        self._pinned_seed = seed

    def _seed(self) -> int:
        for seed in self._pinned_seed, config.get_seed():
            if seed is not None:
                return seed
        return 0 if self.is_sharded else self._spare_seed  # shards must agree on the order that they share

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pinned_seed": self._seed()}

    # ---------------------------------------------------------------- properties

    def __len__(self) -> int:
        if (size := self._stage.size(math.inf)) == math.inf:
            raise TypeError("This dataset repeats for ever, so it has no length.")
        return int(size)

    def __bool__(self) -> bool:
        return True  # without counting its rows

    def get_dataset_size(self) -> int:
        """The number of items in a pass. An endless `repeat` counts once, and a generator is run to count."""
        size = self._stage.size(1)
        return -1 if size == math.inf else int(size)

    @property
    def is_sharded(self) -> bool:
        """Whether it is one shard of the data."""
        return any(shard.count > 1 for shard in self._all(stages.Shard))

    def get_col_names(self) -> list[str]:
        """The columns' names, in order."""
        return list(self._stage.names)

    def get_batch_size(self) -> int:
        """That of the last `batch`, or 1."""
        return next((batch.batch_size for batch in self._all(stages.Batch)), 1)

    def get_repeat_count(self) -> int:
        """That of the last `repeat`, with -1 for an endless one, or 1."""
        return next((repeat.count or -1 for repeat in self._all(stages.Repeat)), 1)

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each class's name. It is empty if the source does not know its classes."""
        return dict(self._classes or {})

    def num_classes(self) -> int | None:
        """How many classes the source has, if it knows."""
        return None if self._classes is None else len(set(self._classes.values()))

    def output_shapes(self) -> list[list[int]]:
        """The shapes in the first item."""
        return [list(array.shape) for array in self._first_row()]

    def output_types(self) -> list[np.dtype[Any]]:
        """The NumPy dtypes in the first item."""
        return [array.dtype for array in self._first_row()]

    def _first_row(self) -> Row:
        for ticket in self._stage.tickets(derive(self._seed(), self._epoch)):
            return row_of(self._stage.load([ticket]), 0)
        return []

    def _all(self, kind: type[S]) -> list[S]:
        return [stage for stage in self._stage.all_stages() if isinstance(stage, kind)]


def zip(datasets: Sequence[Dataset]) -> Dataset:
    """The columns of several datasets side by side, for as long as the shortest lasts."""
    if not (given := _listed("zip", datasets)):
        raise ValueError("zip got no datasets.")
    return given[0].zip(given[1:])


def to_shard(owner: object, num_shards: Any, shard_id: Any) -> tuple[int, int]:
    count = arguments.integer(owner, "num_shards", num_shards)
    index = arguments.integer(owner, "shard_id", shard_id, least=0)
    arguments.number(owner, "shard_id", index, 0, count)
    return count, index


def _listed(owner: str, datasets: Any) -> list[Dataset]:
    given = datasets if isinstance(datasets, list | tuple) else [datasets]
    return [arguments.instance(owner, "datasets", dataset, Dataset, "Datasets") for dataset in given]
