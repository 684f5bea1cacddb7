"""Trains a Cell that calls SciPy in the middle of its `construct`, and shows what was compiled.

SciPy smooths a noisy signal on every call, and the layers after it learn to tell its frequency. The
smoothing comes before the first Parameter, so no gradient has to pass through it.
"""

import numpy as np
from scipy import ndimage

import graphcell as gc
from graphcell import Tensor, nn

SAMPLES, CLASSES = 64, 4


class FrequencyNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.head = nn.SequentialCell(nn.Dense(SAMPLES, 64), nn.ReLU(), nn.Dense(64, CLASSES))

    def construct(self, signal):
        centred = signal - signal.mean(1, keep_dims=True)
        smooth = Tensor(ndimage.median_filter(centred.asnumpy(), size=(1, 3)))
        return self.head(smooth)


def batch(rng, size):
    labels = rng.integers(CLASSES, size=size)
    angles = np.outer(labels + 1, np.linspace(0, 2 * np.pi, SAMPLES)) + rng.uniform(0, 2 * np.pi, (size, 1))
    signals = np.sin(angles) + rng.normal(0, 0.5, angles.shape)
    return Tensor(signals, gc.float32), Tensor(labels)


def main():
    gc.set_seed(0)
    rng, net = np.random.default_rng(0), FrequencyNet()
    optimizer = nn.Adam(net.trainable_params(), learning_rate=0.01)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer)
    for _ in range(200):
        step(*batch(rng, 32))
    signals, labels = batch(rng, 1000)
    report = gc.explain(net, signals)
    accuracy = float(np.mean(report.result.asnumpy().argmax(1) == labels.asnumpy()))
    print(f"accuracy {accuracy:.1%}, with {report.segments} native segments around this line:")
    print(*report.fallbacks, sep="\n")
    return accuracy


if __name__ == "__main__":
    main()
