"""What all the models share: a config that is read strictly, and `from_pretrained`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from graphcell.models.checkpoints import Checkpoint, Location, Naming
from graphcell.nn import arguments
from graphcell.nn.cell import Cell

MOST_LAYERS = 1000

# What `transformers` writes into any config, and that changes nothing that a network computes.
_BOOKKEEPING = """
    architectures transformers_version torch_dtype dtype use_cache return_dict output_past output_attentions
    output_hidden_states torchscript use_bfloat16 gradient_checkpointing chunk_size_feed_forward
    finetuning_task task_specific_params problem_type tokenizer_class label2id id2label num_labels
    bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id
    do_sample max_length min_length temperature top_k top_p num_beams num_return_sequences early_stopping
    length_penalty repetition_penalty no_repeat_ngram_size
""".split()


@dataclasses.dataclass(frozen=True)
class Config:
    _fixed: ClassVar[Mapping[str, Any]] = {}  # options of which only this value is implemented
    _without_effect: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_pretrained(
        cls, name_or_folder: Location, *, revision: str | None = None, **changes: Any
    ) -> Self:
        """The config of a published model, without its weights. `changes` replace some of its options."""
        return cls._read(Checkpoint(name_or_folder, revision), changes)

    @classmethod
    def _options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return checkpoint.json("config.json")

    @classmethod
    def _read(cls, checkpoint: Checkpoint, changes: Mapping[str, Any]) -> Self:
        options, fields = cls._options(checkpoint), [field.name for field in dataclasses.fields(cls)]
        for name, value in changes.items():
            if name not in fields and (name not in options or value is not None):
                raise TypeError(f"{cls.__name__} has no option {name!r}. It has {', '.join(fields)}.")
        options |= changes
        for name, only in cls._fixed.items():
            if options.get(name) not in (None, only):
                raise NotImplementedError(
                    f"{checkpoint.name} has {name}={options[name]!r}, "
                    f"and {cls.__name__} implements only {only!r}."
                )
        known = {*fields, *cls._fixed, *cls._without_effect, *_BOOKKEEPING}
        for name, value in options.items():
            if name not in known and value is not None and not name.startswith("_"):
                raise NotImplementedError(
                    f"{checkpoint.name} has {name}={value!r:.60}, which {cls.__name__} does not implement. "
                    f"If the network is the same without it, pass {name}=None."
                )
        return cls(**{name: options[name] for name in fields if name in options})

    def _require_sizes(self, *names: str) -> None:
        for name in names:
            arguments.integer(self, name, getattr(self, name))

    def _require_transformer(self, layers: str, width: str, heads: str, *dropouts: str) -> None:
        self._require_sizes(layers, width, heads)
        arguments.number(self, layers, getattr(self, layers), 1, MOST_LAYERS, "[]")
        if getattr(self, width) % getattr(self, heads):
            raise ValueError(
                f"{type(self).__name__}: {heads!r} must divide {width!r}, "
                f"got {getattr(self, heads)} and {getattr(self, width)}."
            )
        for name in dropouts:
            arguments.number(self, name, getattr(self, name), 0, 1)


class Pretrained(Cell):
    _config_class: ClassVar[type[Config]]
    _naming: ClassVar[Naming]
    _head_option: ClassVar[str | None] = None  # to change it is to ask for a new `classifier`

    def __init__(self, config: Any) -> None:
        super().__init__()
        kind = self._config_class
        self.config = arguments.instance(self, "config", config, kind, f"a {kind.__name__}")

    @classmethod
    def from_pretrained(
        cls, name_or_folder: Location, *, revision: str | None = None, **changes: Any
    ) -> Self:
        """A published model, in float32 and not in training mode.

        `name_or_folder` holds config.json and model.safetensors. `revision` is a branch, a tag or a commit on
        the Hub. `changes` replace options of the config.
        """
        return cls._read(Checkpoint(name_or_folder, revision), changes)

    @classmethod
    def _read(cls, checkpoint: Checkpoint, changes: Mapping[str, Any]) -> Self:
        model = cls(cls._config_class._read(checkpoint, changes))
        checkpoint.load_into(model, cls._naming, r"classifier\..*" if cls._head_option in changes else None)
        return model


def labels_in(options: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of the classes in a config of `transformers`, which leaves out its default two."""
    names = options.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise ValueError(f"id2label must name each class from 0 on, got {names!r:.60}.")
    return tuple(names[str(index)] for index in range(len(names)))


@contextmanager
def not_training(model: Cell) -> Iterator[None]:
    training = [cell for _, cell in model.cells_and_names() if cell.training]
    for cell in training:
        cell.training = False
    try:
        yield
    finally:
        for cell in training:
            cell.training = True


def padded_length(length: int, least: int = 16) -> int:
    """The next power of two. Each shape compiles once, so lengths are rounded up to few of them."""
    return max(1 << (length - 1).bit_length(), least)
