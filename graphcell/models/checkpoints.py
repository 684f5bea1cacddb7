"""Reads a published model's files, and copies its weights into a Cell."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from graphcell.extras import require
from graphcell.nn.cell import Cell
from graphcell.train.serialization.safetensors_file import tensor_in

Location = str | os.PathLike[str]

_WEIGHTS = "model.safetensors"
_PYTORCH_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "embedding_table": "weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


@dataclass(frozen=True)
class Naming:
    """How the names of a checkpoint's tensors relate to a Cell's. All are regular expressions."""

    renamed: Sequence[tuple[str, Any]]  # arguments of `re.sub`, applied in order
    unused: str  # the whole names, once renamed, that the Cell has no use for
    transposed: str | None = None


class Checkpoint:
    """The files of a folder, or of a repository on the Hub. Those are downloaded as they are asked for."""

    def __init__(self, name_or_folder: Location, revision: str | None = None) -> None:
        self.name, self.revision = os.fspath(name_or_folder), revision
        folder = Path(self.name).expanduser()
        self._folder = folder if folder.is_dir() else None
        if self._folder is None:
            if folder.exists():
                raise NotADirectoryError(f"{self.name} is a file. Name the folder that holds the model.")
            if not isinstance(name_or_folder, str) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", self.name):
                raise FileNotFoundError(f"There is no folder {self.name}.")
        elif revision is not None:
            raise ValueError(f"{self.name} is a folder, so it has no revision {revision!r}.")

    def find(self, file: str) -> Path | None:
        if self._folder is not None:
            return self._folder / file if (self._folder / file).is_file() else None
        hub, errors = require("huggingface_hub", "models"), require("huggingface_hub.errors", "models")
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
            if isinstance(error, errors.LocalEntryNotFoundError):
                # Offline, the cache still knows which files the repository lacks.
                is_absent = hub.try_to_load_from_cache(self.name, file, revision=self.revision) is not None
            else:
                is_absent = isinstance(error, errors.EntryNotFoundError)
            if is_absent:
                return None
            raise OSError(
                f"{self.name} is not a folder, and the Hugging Face Hub did not give its {file}: {error}"
            ) from error

    def path(self, file: str) -> Path:
        if (found := self.find(file)) is None:
            raise FileNotFoundError(f"{self.name} has no {file}.")
        return found

    def json(self, file: str, kind: type = dict) -> Any:
        try:
            found = json.loads(self.path(file).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The {file} of {self.name} is not JSON: {error}") from None
        if not isinstance(found, kind):
            raise ValueError(f"The {file} of {self.name} must hold a {kind.__name__}, not {found!r:.60}.")
        return found

    def tokenizer(self) -> Any:
        tokenizers, path = require("tokenizers", "models"), self.path("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot read the tokenizer.json of {self.name}: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def load_into(self, cell: Cell, naming: Naming, skipped: str | None = None) -> None:
        """Fill every Parameter, and use every tensor. Those that match `skipped` are left out."""
        parameters = {_as_in_pytorch(name): parameter for name, parameter in cell.parameters_and_names()}
        with self._tensors() as files:
            stored = {_as_in_pytorch(_renamed(key, naming)): key for key in files}
            stored = {name: key for name, key in stored.items() if not _matches(skipped, name)}
            missing = [name for name in parameters if name not in stored and not _matches(skipped, name)]
            extra = [
                k for name, k in stored.items() if not (name in parameters or _matches(naming.unused, name))
            ]
            faults = {"Missing": missing, "Left over": extra}
            if missing or extra:
                raise ValueError(
                    f"The weights of {self.name} do not fit a {type(cell).__name__} with its config. "
                    + " ".join(f"{fault}: {_some(names)}." for fault, names in faults.items() if names)
                )
            for name, key in stored.items():
                if (parameter := parameters.get(name)) is not None:
                    array = tensor_in(files[key], key)
                    array = array.T if _matches(naming.transposed, name) else array
                    if array.shape != parameter.shape or array.dtype.kind in "biu":
                        raise ValueError(
                            f"{key} in {self.name} is {array.dtype}{list(array.shape)}, "
                            f"but its config asks for floats of shape {list(parameter.shape)}."
                        )
                    parameter.set_data(np.ascontiguousarray(array, parameter.dtype.numpy))

    @contextmanager
    def _tensors(self) -> Iterator[dict[str, Any]]:
        """The open file that holds each tensor."""
        try:
            with ExitStack() as stack:
                files = [stack.enter_context(safe_open(path, "numpy")) for path in self._weight_files()]
                yield {key: file for file in files for key in file.keys()}
        except SafetensorError as error:
            raise ValueError(f"The weights of {self.name} are damaged: {error}") from None

    def _weight_files(self) -> list[Path]:
        if whole := self.find(_WEIGHTS):
            return [whole]
        if not self.find(index := f"{_WEIGHTS}.index.json"):
            raise FileNotFoundError(f"{self.name} has no {_WEIGHTS}. Weights in other formats are not read.")
        shards = self.json(index).get("weight_map")
        if not isinstance(shards, dict):
            raise ValueError(f"The {index} of {self.name} has no weight_map.")
        return [self.path(file) for file in sorted(set(map(str, shards.values())))]


def load_tokenizer(name_or_folder: Location, *, revision: str | None = None) -> Any:
    """A model's `tokenizers.Tokenizer`, set neither to pad nor to truncate."""
    return Checkpoint(name_or_folder, revision).tokenizer()


def _renamed(key: str, naming: Naming) -> str:
    for pattern, replacement in naming.renamed:
        key = re.sub(pattern, replacement, key)
    return key


def _as_in_pytorch(name: str) -> str:
    path, dot, last = name.rpartition(".")
    return path + dot + _PYTORCH_NAMES.get(last, last)


def _matches(pattern: str | None, name: str) -> bool:
    return pattern is not None and re.fullmatch(pattern, name) is not None


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
