"""Train a LeNet on Fashion-MNIST. The original MNIST digits, which have the same format, work too."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import graphcell as gc
from graphcell import nn
from graphcell.dataset import DatasetError, FashionMnistDataset
from graphcell.dataset.transforms import TypeCast
from graphcell.dataset.vision import HWC2CHW

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES, BATCH = 10, 64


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


def batches(folder, usage, size):
    data = FashionMnistDataset(folder, usage, shuffle=usage == "train")
    return data.map(HWC2CHW(), "image").map(TypeCast(gc.int32), "label").batch(size)


def accuracy_of(net, test_set):
    net.set_train(False)
    accuracy = nn.Accuracy()
    for images, labels in test_set:
        accuracy.update(net(images), labels)
    return accuracy.eval()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")
    try:
        train_set, test_set = batches(options.folder, "train", BATCH), batches(options.folder, "test", 1000)
    except FileNotFoundError as error:
        sys.exit(f"error: {error} Name the files' folder, or run `apt-get install dataset-fashion-mnist`.")
    except DatasetError as error:
        sys.exit(f"error: {error}")

    started = time.perf_counter()
    gc.set_seed(0)
    gc.set_context(strict=True)  # all of the step runs as native code, or it is an error
    net = LeNet()
    schedule = nn.CosineDecayLR(1e-5, 3e-3, options.epochs * len(train_set))
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Adam(net.trainable_params(), schedule))

    for epoch in range(1, options.epochs + 1):
        step.set_train()
        progress = tqdm(train_set, f"epoch {epoch}", leave=False, disable=None)
        losses = [float(step(images, labels)) for images, labels in progress]
        accuracy = accuracy_of(net, test_set)
        seconds = time.perf_counter() - started
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}, test accuracy {accuracy:.2%}, {seconds:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
