"""Train a small convolutional network on scikit-learn's 8x8 handwritten digits."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import graphcell as gc
from graphcell import Tensor, nn

EPOCHS, BATCH = 30, 32


class DigitNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.features = nn.SequentialCell(
            nn.Conv2d(1, 16, 3),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2, 2),
        )
        self.flatten = nn.Flatten()
        self.dropout = nn.Dropout(keep_prob=0.7)
        self.classify = nn.Dense(32 * 4 * 4, 10)

    def construct(self, images):
        return self.classify(self.dropout(self.flatten(self.features(images))))


def main():
    started = time.perf_counter()
    gc.set_seed(0)
    gc.set_context(strict=True)  # all of the step runs as native code, or it is an error
    rng = np.random.default_rng(0)

    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype(np.float32)
    images, held_out, labels, answers = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )

    net = DigitNet()
    batches = len(images) // BATCH
    optimizer = nn.Adam(net.trainable_params(), nn.CosineDecayLR(1e-4, 3e-3, EPOCHS * batches))
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()

    for _ in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        order = rng.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH)
        losses = [float(step(Tensor(images[batch]), Tensor(labels[batch]))) for batch in order]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")

    net.set_train(False)
    accuracy = np.mean(net(Tensor(held_out)).asnumpy().argmax(axis=1) == answers)
    seconds = time.perf_counter() - started
    print(f"Held-out accuracy: {accuracy:.1%} of {len(answers)} digits, in {seconds:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
