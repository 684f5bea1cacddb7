import io
import itertools
import threading
import time

import cloudpickle
import numpy as np
import pytest

import graphcell as gc
from graphcell import dataset as ds
from graphcell.dataset import python_sources, vision
from tests.dataset.samples import columns

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 5, 5, 1), np.uint8)


def numbers(count=7, shuffle=False, **options):
    return ds.NumpySlicesDataset(np.arange(count), "n", shuffle=shuffle, **options)


def values(dataset):
    return (columns(dataset) or [[]])[0]


def counting():
    return ((n,) for n in range(7))


def augmented(batch_size):
    flip = vision.RandomVerticalFlip()
    operations = [vision.RandomCrop(5, 2), lambda image: flip(image), vision.RandomResizedCrop(4)]
    source = ds.NumpySlicesDataset((IMAGES, np.arange(24)), ["image", "n"])
    return source.map(operations).shuffle(5).batch(batch_size)


STAGES = {
    "batch": (lambda d: d.batch(3), [[0, 1, 2], [3, 4, 5], [6]]),
    "whole batches": (lambda d: d.batch(3, drop_remainder=True), [[0, 1, 2], [3, 4, 5]]),
    "batch of batches": (lambda d: d.take(4).batch(2).batch(2), [[[0, 1], [2, 3]]]),
    "repeat, batch": (lambda d: d.take(3).repeat(2).batch(4), [[0, 1, 2, 0], [1, 2]]),
    "endless": (lambda d: d.skip(5).repeat().take(5), [5, 6, 5, 6, 5]),
    "endless nothing": (lambda d: d.skip(9).repeat(), []),
    "map": (lambda d: d.take(3).map([lambda n: n + 1, lambda n: int(n) ** 2]), [1, 4, 9]),
    "map of batches": (lambda d: d.batch(4).map(np.sum), [6, 15]),
    "filter": (lambda d: d.filter(lambda n: n % 3 == 0).batch(2), [[0, 3], [6]]),
    "shard": (lambda d: d.shard(3, 2), [2, 5, 1]),
    "unequal shard": (lambda d: d.shard(3, 2, equal=False), [2, 5]),
    "more shards than rows": (lambda d: d.take(2).shard(5, 3), [1]),
    "shard of batches": (lambda d: d.batch(3).prefetch().shard(2, 1), [[1, 3, 5], [0]]),
    "concat": (lambda d: (d.take(2) + d.skip(5).map(np.negative)).batch(3), [[0, 1, -5], [-6]]),
    "split": (lambda d: d.split([0.7, 0.3], randomize=False)[1], [5, 6]),
}


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_gives_its_rows_and_knows_how_many(name):
    build, expected = STAGES[name]
    for source in numbers(), ds.GeneratorDataset(counting, "n"), ds.GeneratorDataset(range(7), shuffle=False):
        dataset = build(source)
        assert len(dataset) == dataset.get_dataset_size() == len(expected)
        assert values(dataset) == values(dataset) == expected


def test_map_puts_columns_where_mindspore_does():
    source = ds.NumpySlicesDataset({"a": [1], "b": [2], "c": [3]})

    def row(dataset):
        return [(name, int(value)) for name, value in next(dataset.create_dict_iterator()).items()]

    assert row(source.map(lambda c, a: (c * 2, a), ["c", "a"], ["x", "y"])) == [("y", 1), ("b", 2), ("x", 6)]
    assert row(source.map(np.add, ["b", "c"], "sum")) == [("sum", 5), ("a", 1)]
    assert row(source.map(lambda b: (b, -b), "b", ["b", "m"], ["a", "m"])) == [("a", 1), ("m", -2)]
    assert row(ds.zip([source.project("c"), source.rename("a", "z").project("z")])) == [("c", 3), ("z", 1)]


def test_iterators_give_tensors_or_arrays_for_their_epochs():
    dataset = ds.NumpySlicesDataset((np.float32([[1, 2]]), ["text"])).batch(1)
    ((number, text),) = dataset
    assert isinstance(number, gc.Tensor) and number.dtype is gc.float32 and text.tolist() == ["text"]
    assert (dataset.get_col_names(), dataset.output_shapes()) == (["column_0", "column_1"], [[1, 2], [1]])
    twice = numbers(2).create_dict_iterator(2, output_numpy=True)
    assert list(twice) == list(twice) == [{"n": 0}, {"n": 1}]
    with pytest.raises(RuntimeError, match="num_epochs=2"):
        next(twice)


def test_an_endless_dataset_has_no_length():
    endless = numbers().batch(2).repeat()
    assert (endless.get_dataset_size(), endless.get_repeat_count(), endless.get_batch_size()) == (4, -1, 2)
    with pytest.raises(TypeError, match="for ever"):
        len(endless)
    assert len(list(ds.GeneratorDataset(itertools.count(), "n").batch(2).take(3))) == 3


@pytest.mark.parametrize("set_seed", [gc.set_seed, ds.config.set_seed])
def test_a_seed_repeats_a_run_and_each_epoch_differs(set_seed):
    assert columns(augmented(4)) != columns(augmented(4))
    set_seed(1)
    first, second = augmented(4), augmented(4)
    epochs = [columns(first), columns(first)]
    assert epochs == [columns(second), columns(second)] and epochs[0][1] != epochs[1][1]
    assert sorted(sum(epochs[1][1], [])) == list(range(24))
    twice = values(numbers(24, None).repeat(2))
    assert twice[:24] != twice[24:] and sorted(twice[24:]) == list(range(24))


def test_a_pass_resumes_in_the_middle_without_loading_what_it_skips():
    loaded, original, resumed = [], augmented(4), augmented(4).map(lambda n: loaded.append(n) or n, "n")
    columns(original)
    resumed.load_state_dict(original.state_dict())
    resumed.set_epoch(1, skip=4)
    assert columns(resumed) == [column[4:] for column in columns(original)] and len(loaded) == 2
    assert columns(resumed) == columns(original)


def test_shards_together_see_the_batches_and_augmentations_of_one_process():
    whole = augmented(6)
    assert values(cloudpickle.loads(cloudpickle.dumps(whole))) == values(whole)
    shards = [augmented(2).shard(3, rank) for rank in range(3)]
    for shard in shards:
        shard.load_state_dict(whole.state_dict())
    steps = zip(*map(values, shards))
    assert [[image for round in zip(*step) for image in round] for step in steps] == values(whole)
    assert shards[0].is_sharded and not whole.is_sharded


def test_shards_made_apart_with_no_seed_do_not_overlap():
    shards = [numbers(24, None, num_shards=2, shard_id=0), numbers(24, None).shard(2, 1)]
    assert sorted(values(shards[0]) + values(shards[1])) == list(range(24))
    sampler = ds.DistributedSampler(2, 1, shuffle=False, num_samples=2)
    assert values(numbers(7, None, sampler=sampler)) == [1, 3]


def test_split_parts_stay_apart_and_zipped_rows_stay_together():
    (train, _), (_, test) = numbers(24, None).split([18, 6]), numbers(24, None).split([18, 6])
    values(train)
    assert sorted(values(train.shuffle(9)) + values(test)) == list(range(24)) and len(test) == 6
    left, right = columns(numbers(24, None).zip(numbers(24, None).rename("n", "m")))
    assert left == right != sorted(left)


def test_samplers_choose_the_rows():
    class Backwards(ds.Sampler):
        def __iter__(self):
            return itertools.cycle(reversed(range(self.dataset_size)))

    def sampled(sampler):
        return values(numbers(7, None, sampler=sampler))

    assert sampled([4, 1]) == sorted(sampled(ds.SubsetRandomSampler([1, 4])))[::-1] == [4, 1]
    assert sampled(ds.SequentialSampler(2, 3)) == [2, 3, 4] and sampled(Backwards(2)) == [6, 5]
    assert set(sampled(ds.WeightedRandomSampler([0, 1, 0, 0, 0, 2, 0], 200))) == {1, 5}
    assert len(sampled(ds.RandomSampler(replacement=True, num_samples=20))) == 20


def test_data_is_safe_from_buffers_that_are_reused_or_overwritten():
    def reusing(buffer=np.zeros(1)):  # noqa: B008
        for buffer[0] in range(3):
            yield buffer

    assert values(ds.GeneratorDataset(reusing, "n").batch(3)) == [[[0], [1], [2]]]
    data = np.ones((2, 1))
    for source in ds.NumpySlicesDataset(data), ds.GeneratorDataset(data):
        assert values(source.map(lambda row: np.add(row, 1, out=row))) == [[2], [2]] and data.max() == 1


def test_a_generator_object_is_replayed_if_it_is_small_and_is_never_silently_empty(monkeypatch):
    small = ds.GeneratorDataset(counting(), "n")
    assert small.output_shapes() == [[]] and len(small.take(2)) == 2
    assert values(small) == values(small) == list(range(7))
    monkeypatch.setattr(python_sources, "MAX_REPLAYED_BYTES", 300)
    large, spent = ds.GeneratorDataset(counting(), "n"), counting()
    for dataset in large, ds.GeneratorDataset(lambda: spent, "n"):
        assert values(dataset) == list(range(7))
        with pytest.raises(RuntimeError, match="used up"):
            values(dataset)


def test_prefetching_changes_nothing_passes_errors_on_and_ends_with_its_reader():
    ds.config.set_seed(0)
    plain = augmented(4)
    assert columns(plain.prefetch(3)) == columns(plain)
    with pytest.raises(ZeroDivisionError, match="row 2, column n"):
        values(numbers().map(lambda n: 1 // (2 - int(n))).prefetch())
    reader = iter(numbers().repeat().prefetch())
    next(reader)
    threads = [thread for thread in threading.enumerate() if thread.name == "graphcell-prefetch"]
    del reader
    assert threads and not any(thread.is_alive() for thread in threads)


def test_a_prefetched_pass_that_is_left_early_does_not_overlap_the_next():
    class Seeking:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            time.sleep(0.02 if index else 0)
            self.position = index
            time.sleep(0 if index else 0.05)
            return self.position

    dataset = ds.GeneratorDataset(Seeking(), "n", shuffle=False).prefetch()
    assert [next(iter(dataset))[0].item() for _ in range(3)] == [0, 0, 0]


def test_with_no_seed_a_pipeline_that_is_built_again_for_each_epoch_is_shuffled_anew():
    source = numbers(24, None)
    assert values(source.batch(24)) != values(source.batch(24))


def test_concatenated_sources_are_read_in_their_order():
    parts = [numbers(1).map(lambda n, part=part: read.append(part) or n) for part in range(9)]
    read = []
    values(parts[0].concat(parts[1:]).batch(9))
    assert read == list(range(9))


def test_what_a_subclass_of_a_transform_or_a_sampler_overrides_is_called():
    class Negated(vision.Rescale):
        def __call__(self, data):
            return -super().__call__(data)

    assert values(numbers(3).map(Negated(2, 0))) == [0, -2, -4]
    for base, given in (ds.RandomSampler, ()), (ds.DistributedSampler, (2, 0)):
        own = type("Own", (base,), {"__iter__": lambda self: iter([self.dataset_size - 1, 3])})
        assert values(numbers(7, None, sampler=own(*given))) == [6, 3]


def test_an_open_file_can_be_counted_and_then_read():
    lines = ds.GeneratorDataset(io.StringIO("a\nb"), "line")
    assert len(lines) == 2 and values(lines) == ["a\n", "b"]


def test_switches_for_mindspores_speed_change_nothing():
    ds.config.set_num_parallel_workers(8)
    ds.config.set_prefetch_size(16)
    ds.config.set_enable_shared_mem(False)
    ds.config.set_numa_enable(True)
    dataset = ds.GeneratorDataset(counting, "n", max_rowsize=6).map(np.negative, max_rowsize=16)
    rows = dataset.filter(lambda n: n > -2, num_parallel_workers=2).create_tuple_iterator(1, do_copy=False)
    assert [n.item() for (n,) in rows] == [0, -1]


def test_a_dataset_describes_its_items():
    dataset = ds.NumpySlicesDataset((IMAGES, np.arange(24))).batch(5)
    assert dataset.output_types() == [np.uint8, np.int64] and dataset.num_classes() is None


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: numbers().batch(0), ValueError, "'batch_size'"),
        (lambda: numbers().map(abs, "x"), ValueError, r"no column 'x'.*\['n'\]"),
        (lambda: numbers().map(vision.Decode), TypeError, r"Decode\(\)"),
        (lambda: numbers().map(lambda n: (n, n)), ValueError, "output_columns"),
        (lambda: numbers().map(lambda n: None), TypeError, "got None"),
        (lambda: numbers().map(lambda n: next(iter(()))), RuntimeError, "StopIteration"),
        (lambda: augmented(2).map(vision.HWC2CHW(), ["image", "n"]), ValueError, "takes one column"),
        (lambda: ds.zip([]), ValueError, "no datasets"),
        (lambda: numbers(7, None, sampler=ds.Sampler()), NotImplementedError, "__iter__"),
        (lambda: numbers().shard(2, 2), ValueError, "'shard_id'"),
        (lambda: numbers(num_shards=2), TypeError, "'shard_id'"),
        (lambda: numbers(7, True, sampler=[0]), ValueError, "'sampler'"),
        (lambda: numbers(7, None, sampler=[7]), IndexError, "index 7"),
        (lambda: numbers().split([0.5, 0.4]), ValueError, "add up"),
        (lambda: numbers().zip(numbers()), ValueError, "distinct"),
        (lambda: ds.NumpySlicesDataset([[1], [1, 2]], "x").batch(2), ValueError, "'x' has the shapes"),
        (lambda: ds.NumpySlicesDataset(([1], [1, 2])), ValueError, r"lengths \[1, 2\]"),
        (lambda: ds.NumpySlicesDataset([[1], [2]], ["a", "b"]), ValueError, "tuple"),
        (lambda: ds.GeneratorDataset(counting, ["a", "b"]), ValueError, "row of 1 value"),
        (lambda: ds.GeneratorDataset(counting, "n", shuffle=True), ValueError, "buffer_size"),
        (lambda: ds.GeneratorDataset(3, "n"), TypeError, "generator function"),
    ],
)
def test_a_mistake_is_named(make, error, message):
    with pytest.raises(error, match=message):
        values(make())
