"""The metrics file."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcell.atomic import replacing
from graphcell.nn import arguments

DEFAULT_NAME = "lightning_logs"


def next_version(root: Path) -> int:
    found = (re.fullmatch(r"version_([0-9]+)", path.name) for path in root.glob("version_*"))
    return max((int(match[1]) for match in found if match), default=-1) + 1


class CSVLogger:
    """Writes `save_dir/name/version_N/metrics.csv`. N is the first unused number unless `version` is given.

    A file that is there already is continued. Under a Trainer only rank 0 writes.
    """

    def __init__(
        self,
        save_dir: str | os.PathLike[str],
        name: str | None = DEFAULT_NAME,
        version: int | str | None = None,
        flush_logs_every_n_steps: int = 100,
    ) -> None:
        self.save_dir, self.name, self._version = os.fsdecode(save_dir), name or "", version
        self._most_pending = arguments.integer(self, "flush_logs_every_n_steps", flush_logs_every_n_steps)
        self._pending: list[dict[str, Any]] = []
        self._writes = True  # but not on ranks other than 0

    @property
    def version(self) -> int | str:
        if self._version is None:
            self._version = next_version(Path(self.save_dir, self.name))
        return self._version

    @property
    def log_dir(self) -> str:
        folder = self.version if isinstance(self.version, str) else f"version_{self.version}"
        return os.path.join(self.save_dir, self.name, folder)

    def log_hyperparams(self, params: Mapping[str, Any]) -> None:
        """Write hparams.json."""
        if not self._writes:
            return
        with replacing(Path(self.log_dir, "hparams.json")) as temporary:
            temporary.write_text(json.dumps(dict(params), indent=2, default=repr), encoding="utf-8")

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Add a row."""
        if not self._writes:
            return
        numbers = {name: x if isinstance(x, int) else float(x) for name, x in metrics.items()}
        self._pending.append(numbers | {"step": step})
        if len(self._pending) >= self._most_pending:
            self.save()

    def save(self) -> None:
        """Write the rows that are waiting. A new column rewrites the file."""
        if not self._pending:
            return
        path = Path(self.log_dir, "metrics.csv")
        present = _header(path)
        columns = sorted({*present, *(name for row in self._pending for name in row)})
        if columns != present:
            _widen(path, columns)
        with path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, columns).writerows(self._pending)
        self._pending = []

    def finalize(self, status: str) -> None:
        """Called when a run ends, with "success" or "failed"."""
        self.save()


def _header(path: Path) -> list[str]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8-sig") as file:
        return next(csv.reader(file), [])


def _widen(path: Path, columns: list[str]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as new:
        writer = csv.DictWriter(new, columns, extrasaction="ignore")
        writer.writeheader()
        if path.exists():
            with path.open(newline="", encoding="utf-8-sig") as old:
                writer.writerows(csv.DictReader(old))
