"""Each reader, given a mutated file, reads it or refuses it by name.

For a longer run: `python -m tests.test_mutated_files COUNT`.
"""

import logging
import random
import sys
import tempfile
import tracemalloc
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import graphcell as gc
from graphcell import dataset as ds
from graphcell.parallel import strategy_file
from graphcell.train.serialization import CheckpointError
from tests.dataset import samples
from tests.dataset.samples import CIFAR, DIGITS, LABELS, PLANES, gzipped, idx, tarred, zipped

TESTS = Path(__file__).parent
MAX_BYTES = 2**25
EXTREMES = [
    b"\x00",
    b"\xff",
    b"\x7f",
    b"\x80",
    b"\xff" * 4,
    b"\xff" * 9 + b"\x01",
    bytes(8),
    b"9" * 20,
    b"-1",
    b"[" * 99,
]


def checkpoint(path):
    loaded = gc.load_checkpoint(path, crc_check=path.stem == "checked")
    return {
        name: value if isinstance(value, str) else value.asnumpy().tobytes() for name, value in loaded.items()
    }


def whole(kind):
    return lambda path: samples.columns(kind(path.parent, shuffle=False))


def stored(name):
    return (TESTS / name).read_bytes()


class Target(NamedTuple):
    name: str
    contents: bytes
    read: Callable
    error: type = ds.DatasetError
    has_checksum: bool = False
    beside: tuple[str, bytes] | None = None


IMAGES, MARKS = ("train-images-idx3-ubyte", idx(DIGITS[:1])), ("train-labels-idx1-ubyte", idx(LABELS[:1]))
MNIST, CIFAR10, RECORD = whole(ds.MnistDataset), whole(ds.Cifar10Dataset), CIFAR[:3073]
TARGETS = {
    "ckpt": Target("a.ckpt", stored("train/checkpoints/mixed.ckpt"), checkpoint, CheckpointError),
    "ckpt with CRC": Target(
        "checked.ckpt", stored("train/checkpoints/with_crc.ckpt"), checkpoint, CheckpointError, True
    ),
    "safetensors": Target(
        "checked.safetensors",
        stored("train/checkpoints/mixed_v1.safetensors"),
        checkpoint,
        CheckpointError,
        True,
    ),
    "IDX images": Target(*IMAGES, MNIST, beside=MARKS),
    "IDX labels": Target(*MARKS, MNIST, beside=IMAGES),
    "IDX gzip": Target(IMAGES[0], gzipped(IMAGES[1]), MNIST, has_checksum=True, beside=MARKS),
    "IDX zip": Target("mnist.zip", zipped(dict([IMAGES, MARKS])), MNIST, has_checksum=True),
    "CIFAR": Target("test_batch.bin", RECORD, CIFAR10),
    "CIFAR pickle": Target("test_batch", samples.python2_batch(LABELS[:1], PLANES[:1]), CIFAR10),
    "CIFAR tar": Target("a.tar", tarred({"test_batch.bin": RECORD}), CIFAR10),
    "CIFAR tar.gz": Target(
        "a.tar.gz", gzipped(tarred({"test_batch.bin": RECORD})), CIFAR10, has_checksum=True
    ),
    "strategies": Target("a.json", stored("parallel/strategies_v1.json"), strategy_file.read, RuntimeError),
}


def mutated(contents, rng):
    data = bytearray(contents)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Headers and trailers hold most of the structure.
        near = int(rng.expovariate(1 / 40))
        at = rng.choice([near, -near - 1, rng.getrandbits(30)]) % (len(data) or 1)
        span, extreme = rng.randint(1, 16), rng.choice(EXTREMES)
        match rng.randrange(7):
            case 0 | 1 if data:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at : at + len(extreme)] = extreme
            case 3:
                data[at:at] = rng.choice([extreme, data[at : at + span], rng.randbytes(span)])
            case 4:
                del data[at : at + span]
            case 5:
                del data[at:]
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def fuzz(label, folder, count):
    target, rng, outcomes = TARGETS[label], random.Random(label), Counter()
    path = folder / target.name
    samples.write(folder, dict(filter(None, [(target.name, target.contents), target.beside])))
    original = target.read(path)
    for _ in range(count):
        path.write_bytes(mutated(target.contents, rng))
        try:
            same = target.read(path) == original
        except target.error as error:
            assert str(folder) in str(error)
            outcomes["refused"] += 1
        else:
            assert same or not target.has_checksum
            outcomes["same" if same else "other values"] += 1
    return outcomes


@pytest.mark.parametrize("label", TARGETS)
def test_a_mutated_file_is_read_or_refused_in_little_memory(label, tmp_path):
    tracemalloc.start()
    try:
        assert fuzz(label, tmp_path, 60)["refused"]
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    logging.disable()
    for label in sys.argv[2:] or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            print(label, dict(fuzz(label, Path(folder), int(sys.argv[1]))), flush=True)
