"""Train a LeNet on Fashion-MNIST. The original MNIST digits, which have the same format, work too."""

import argparse
import gzip
import math
import struct
import sys
import time
import zlib
from pathlib import Path

import numpy as np
from tqdm import tqdm

import graphcell as gc
from graphcell import Tensor, nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
SIDE, CLASSES, BATCH = 28, 10, 64


class DataError(Exception):
    """A data file is missing, damaged or not what its name says."""


class LeNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="same", has_bias=True)
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True)
        self.fc1 = nn.Dense(16 * 5 * 5, 120)
        self.fc2 = nn.Dense(120, 84)
        self.fc3 = nn.Dense(84, CLASSES)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(kernel_size=2, stride=2)
        self.flatten = nn.Flatten()

    def construct(self, pixels):
        x = pixels.astype(gc.float32) / 127.5 - 1
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


def read_idx(path, rank):
    """The array of bytes in an IDX file, gzipped or not, whatever its name says."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(
            f"{path} is a truncated or damaged gzip file ({error}). Download it again."
        ) from error
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error

    magic, header = bytes([0, 0, 8, rank]), 4 + 4 * rank
    if not magic.startswith(data[:4]):
        raise DataError(f"{path} is not a {rank}-D IDX file of bytes: it starts with {data[:16]!r}.")
    if len(data) < header:
        raise DataError(
            f"{path} is truncated: it has {len(data)} bytes, and its header alone needs {header}."
        )
    shape = struct.unpack_from(f">{rank}I", data, 4)
    if len(data) != (expected := header + math.prod(shape)):
        problem = "is truncated" if len(data) < expected else "has extra bytes at its end"
        raise DataError(f"{path} {problem}: it has {len(data)} bytes, and shape {shape} needs {expected}.")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def find(folder, stem, rank):
    # Some archivers unpack "images-idx3-ubyte.gz" as "images.idx3-ubyte", or into a folder of its own.
    names = [f"{stem}{dash}idx{rank}-ubyte{suffix}" for suffix in ("", ".gz") for dash in "-."]
    for pattern in (*names, *(f"*/{name}" for name in names)):
        found = [path for path in sorted(folder.glob(pattern)) if path.is_file()]
        if len(found) > 1:
            raise DataError(f"Both {found[0]} and {found[1]} exist. Name the folder of the one you mean.")
        if found:
            return found[0]
    raise DataError(
        f"There is no {names[0]} or {names[2]} in {folder}. "
        "Name a folder with the four Fashion-MNIST files, or run `apt-get install dataset-fashion-mnist`."
    )


def load(folder, split):
    """Images (count, 1, 28, 28) and labels (count,) of the split "train" or "t10k"."""
    image_file, label_file = find(folder, f"{split}-images", 3), find(folder, f"{split}-labels", 1)
    images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
    if images.shape[1:] != (SIDE, SIDE) or not len(images):
        raise DataError(f"{image_file} must hold images of {SIDE}x{SIDE}, but has shape {images.shape}.")
    if len(images) != len(labels):
        raise DataError(f"{image_file} has {len(images)} images, but {label_file} has {len(labels)} labels.")
    if labels.max() >= CLASSES:
        raise DataError(f"{label_file} has the label {labels.max()}, but the classes are 0 to {CLASSES - 1}.")
    return images[:, None], labels.astype(np.int32)


def batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def accuracy_of(net, images, labels):
    net.set_train(False)
    guesses = [net(Tensor(batch)).asnumpy().argmax(axis=1) for batch in batches(images, 1000)]
    return np.mean(np.concatenate(guesses) == labels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")
    try:
        (images, labels), test_set = load(options.folder, "train"), load(options.folder, "t10k")
    except DataError as error:
        sys.exit(f"error: {error}")

    started = time.perf_counter()
    gc.set_seed(0)
    gc.set_context(strict=True)  # all of the step runs as native code, or it is an error
    rng = np.random.default_rng(0)
    net = LeNet()
    schedule = nn.CosineDecayLR(1e-5, 3e-3, options.epochs * math.ceil(len(images) / BATCH))
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Adam(net.trainable_params(), schedule))

    for epoch in range(1, options.epochs + 1):
        step.set_train()
        order = tqdm(
            batches(rng.permutation(len(images)), BATCH), f"epoch {epoch}", leave=False, disable=None
        )
        losses = [float(step(Tensor(images[batch]), Tensor(labels[batch]))) for batch in order]
        accuracy = accuracy_of(net, *test_set)
        seconds = time.perf_counter() - started
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}, test accuracy {accuracy:.2%}, {seconds:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
