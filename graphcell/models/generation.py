"""Continues prompts token by token. The network's step is compiled, and the choice of a token is NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcell.ir.values import NDArray
from graphcell.models.pretrained import not_training, padded_length
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.tensor import Tensor

if TYPE_CHECKING:
    from graphcell.models.gpt2 import GPT2

_OWNER = "generate"


class Sampler:
    """Chooses a token from its logits."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        self.temperature = arguments.number(_OWNER, "temperature", temperature)
        self.top_k = None if top_k is None else arguments.integer(_OWNER, "top_k", top_k)
        self.top_p = None if top_p is None else arguments.number(_OWNER, "top_p", top_p, 0, 1, "(]")
        if not self.temperature and (top_k, top_p, seed) != (None, None, None):
            raise ValueError("top_k, top_p and seed are for sampling, which needs a temperature above 0.")
        if self.temperature:
            self._random = np.random.default_rng(F.uniform((4,), 0, 1, seed).asnumpy().view(np.uint32))

    def __call__(self, logits: NDArray) -> int:
        if not np.isfinite(logits.max()):
            raise FloatingPointError(f"Cannot choose a token from logits that reach {logits.max()}.")
        if not self.temperature:
            return int(logits.argmax())
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(tokens):
            tokens = np.argpartition(-logits, self.top_k)[: self.top_k]
        weights = np.exp((logits[tokens] - logits.max()) / self.temperature)
        if self.top_p is not None:
            order = np.argsort(-weights, kind="stable")
            kept = order[: np.searchsorted(weights[order].cumsum(), self.top_p * weights.sum()) + 1]
            tokens, weights = tokens[kept], weights[kept]
        return int(self._random.choice(tokens, p=weights / weights.sum()))


def generate(model: GPT2, prompt: Any, count: int, sampler: Sampler, stop_token: int | None) -> list[Any]:
    prompt = prompt.tolist() if isinstance(prompt, Tensor | np.ndarray) else prompt
    arguments.instance(
        _OWNER, "prompt", prompt, (list, tuple), "a list of token ids, or a list of such lists"
    )
    is_batch = bool(prompt) and np.ndim(prompt[0]) > 0
    prompts = prompt if is_batch else [prompt]
    found: list[list[int]] = [[] for _ in prompts]
    for row, token in continuations(model, prompts, count, sampler, stop_token):
        found[row].append(token)
    return found if is_batch else found[0]


def continuations(
    model: GPT2, prompts: Sequence[Any], count: int, sampler: Sampler, stop_token: int | None
) -> Iterator[tuple[int, int]]:
    """Each new token, with the number of its prompt. The arguments are checked at once."""
    count, most = arguments.integer(_OWNER, "max_new_tokens", count, least=0), model.config.n_positions
    if stop_token is not None:
        arguments.integer(_OWNER, "stop_token", stop_token, least=0)
    rows = [_checked(prompt, model.config.vocab_size) for prompt in prompts]
    longest = max(map(len, rows))
    if longest + count > most:
        raise ValueError(
            f"A prompt of {longest} tokens and {count} new ones exceed the model's {most} positions."
        )
    return _decoded(model, rows, min(padded_length(longest), most), count, sampler, stop_token)


def _decoded(
    model: GPT2, rows: list[NDArray], width: int, count: int, sampler: Sampler, stop_token: int | None
) -> Iterator[tuple[int, int]]:
    # Padding goes in front, so that every prompt ends in the last column.
    ids = np.stack([np.pad(row, (width - len(row), 0)) for row in rows])
    mask: Tensor | None = Tensor(np.arange(width) >= width - np.array([[len(row)] for row in rows]))
    cache = model.new_cache(len(rows), padded_length(width + count, least=128))
    unfinished = list(range(len(rows)))
    for _ in range(count):
        with not_training(model):
            logits = model(Tensor(ids), mask, cache, last_only=True).to("cpu").asnumpy()
        ids, mask = np.zeros((len(rows), 1), np.int64), None
        for row in unfinished:
            ids[row] = sampler(logits[row, 0].astype(np.float64))
        unfinished = [row for row in unfinished if ids[row, 0] != stop_token]
        if not unfinished:
            return
        yield from ((row, int(ids[row, 0])) for row in unfinished)


def _checked(prompt: Any, vocabulary: int) -> NDArray:
    ids = np.asarray(prompt)
    if not ids.size:
        raise ValueError("A prompt needs at least one token.")
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise TypeError(
            f"A prompt is a list of token ids, such as tokenizer.encode(text).ids, not {prompt!r:.60}."
        )
    if (outside := (ids < 0) | (ids >= vocabulary)).any():
        raise IndexError(f"The prompt has the id {ids[outside][0]}, outside the vocabulary of {vocabulary}.")
    return ids.astype(np.int64)
