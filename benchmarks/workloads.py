"""What is measured: each workload's inputs and target. Its network has the same name in every contender.

Nothing here or in `weights` needs more than NumPy, since a contender may live in another environment.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Arrays = tuple[np.ndarray, ...]
CLASSES = 10
GPT_WORDS, MINILM_WORDS, GPT2_WORDS = 1024, 30522, 50257
GPT2_PAST = 64  # tokens in the cache
WHILE_LIMIT = 64 * 632.3  # the sum of `y = y * 0.999 + 1` passes it at step 1,000
LEARNING_RATE, MOMENTUM = 1e-3, 0.9


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    target: float | None  # for the fastest peer's time divided by ours; None if it is not in the main table
    make: Callable[
        [np.random.Generator, int], Arrays
    ]  # the inputs, for a size; then the labels, if it trains
    size: int = 1  # of a batch
    optimizer: str | None = None  # "adam" or "momentum": a call is a training step, and gives the loss
    flops: float = 0

    @property
    def tolerance(self) -> float:
        """Between contenders, as a part of the largest result. Training magnifies rounding errors."""
        return 1e-3 if self.optimizer else 1e-4

    def batches(self, size: int) -> list[Arrays]:
        """For training, enough that the loss stays far from zero while it is timed."""
        rng = np.random.default_rng(0)
        return [self.make(rng, size) for _ in range(max(2, 32 * self.size // size) if self.optimizer else 1)]


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _integers(rng: np.random.Generator, limit: int, *shape: int) -> np.ndarray:
    return rng.integers(0, limit, shape, np.int32)


def _rows(*shape: int) -> Callable[[np.random.Generator, int], Arrays]:
    return lambda rng, size: (_normal(rng, size, *shape),)


def _labelled(*shape: int) -> Callable[[np.random.Generator, int], Arrays]:
    return lambda rng, size: (_normal(rng, size, *shape), _integers(rng, CLASSES, size))


def _matrices(rng: np.random.Generator, size: int) -> Arrays:
    return _normal(rng, size, 1024), _normal(rng, 1024, 1024)


def _fractions(rng: np.random.Generator, size: int) -> Arrays:
    return (rng.random(64, np.float32),)


def _text(rng: np.random.Generator, size: int) -> Arrays:
    return _integers(rng, GPT_WORDS, size, 128), _integers(rng, GPT_WORDS, size * 128)


def _sentences(rng: np.random.Generator, size: int) -> Arrays:
    return (_integers(rng, MINILM_WORDS, size, 128),)


def _token_and_cache(rng: np.random.Generator, size: int) -> Arrays:
    return _integers(rng, GPT2_WORDS, size, 1), *[_normal(rng, size, 12, GPT2_PAST, 64) for _ in range(12)]


def _sequence(rng: np.random.Generator, length: int) -> Arrays:
    return _normal(rng, 1, length, 256), _integers(rng, CLASSES, length)


_ALL = [
    Workload("overhead", "Call overhead: `x * 2 + 1` on 8 floats", 1.5, _rows(), 8),
    Workload("gemm", "GEMM 1024³", 1.0, _matrices, 1024, flops=2 * 1024**3),
    Workload("few_rows", "GEMM 8×768 by 768×3072", 1.3, _rows(768), 8, flops=2 * 8 * 768 * 3072),
    Workload("gelu_norm", "Bias + GELU + LayerNorm on 4096×1024", 1.4, _rows(1024), 4096),
    Workload("softmax", "Softmax on 4096×1024", 1.4, _rows(1024), 4096),
    Workload("loop", "`while`, 1,000 data-dependent steps on 64 floats", 2, _fractions),
    Workload("mlp", "Train MLP 784-512-512-10, batch 128", 1.25, _labelled(784), 128, "adam"),
    Workload("lenet", "Train LeNet, batch 64", 4, _labelled(1, 28, 28), 64, "adam"),
    Workload(
        "lstm", "Train an LSTM cell, hidden 128, 64 steps, batch 32", 2.2, _labelled(64, 128), 32, "adam"
    ),
    Workload("gpt", "Train GPT, 4 layers, width 256, sequence 128, batch 8", 1.3, _text, 8, "adam"),
    Workload("resnet_train", "Train ResNet-18 on 32×32, batch 32", 1.2, _labelled(3, 32, 32), 32, "momentum"),
    Workload("resnet", "Infer ResNet-18 at 224², batch 1", 1.25, _rows(3, 224, 224), flops=3.63e9),
    Workload("minilm", "Infer MiniLM at 128 tokens, batch 1", 1.25, _sentences, flops=2.87e9),
    Workload("distilgpt2", "Infer distilgpt2, one token after 64", 1.25, _token_and_cache),
    Workload("attention", "Train one attention layer; its size is the length", None, _sequence, 512, "adam"),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
