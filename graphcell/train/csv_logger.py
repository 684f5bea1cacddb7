"""The metrics file."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcell.atomic import replacing
from graphcell.nn import arguments


def _next_version(root: Path) -> int:
    found = (re.fullmatch(r"version_([0-9]+)", path.name) for path in root.glob("version_*"))
    return max((int(match[1]) for match in found if match), default=-1) + 1


class CSVLogger:
    """Writes `save_dir/name/version_N/metrics.csv`. N is the first unused number unless `version` is given.

    A file that is there already is continued. Under a Trainer only rank 0 writes.
    """

    def __init__(
        self,
        save_dir: str | os.PathLike[str],
        name: str | None = "lightning_logs",
        version: int | str | None = None,
        flush_logs_every_n_steps: int = 100,
    ) -> None:
        self.save_dir = os.path.abspath(os.path.expanduser(os.fsdecode(save_dir)))
        self.name, self._version = name or "", version
        self._most_pending = arguments.integer(self, "flush_logs_every_n_steps", flush_logs_every_n_steps)
        self._pending: list[dict[str, Any]] = []
        self._writes = True  # but not on ranks other than 0

    @property
    def version(self) -> int | str:
        """The N of "version_N", or the folder's whole name."""
        if self._version is None:
            self._version = _next_version(Path(self.save_dir, self.name))
        return self._version

    @property
    def log_dir(self) -> str:
        """The folder of this run."""
        folder = self.version if isinstance(self.version, str) else f"version_{self.version}"
        return os.path.join(self.save_dir, self.name, folder)

    def _take_folder(self) -> int | str:
        """Of runs that start at once, only one can make a folder. The others try the next number."""
        while True:
            is_settled = self._version is not None
            try:
                os.makedirs(self.log_dir, exist_ok=is_settled)
                return self.version
            except FileExistsError:
                if is_settled:
                    raise
                self._version = None

    def log_hyperparams(self, params: Mapping[str, Any]) -> None:
        """Write hparams.json."""
        if not self._writes:
            return
        with replacing(Path(self.log_dir, "hparams.json")) as temporary:
            text = json.dumps(dict(params), indent=2, default=repr, skipkeys=True)
            temporary.write_text(text, encoding="utf-8")

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Add a row."""
        if not self._writes:
            return
        numbers = {name: x if isinstance(x, int) else float(x) for name, x in metrics.items()}
        self._pending.append({"step": step} | numbers)
        if len(self._pending) >= self._most_pending:
            self.save()

    def save(self) -> None:
        """Write the rows that are waiting. A new column rewrites the file."""
        if not self._pending:
            return
        path = Path(self.log_dir, "metrics.csv")
        present = _header(path)
        if present and "step" not in present:
            raise ValueError(
                f"CSVLogger cannot continue {path}, whose first line has no column 'step'. "
                "Move it, or give another `version`."
            )
        columns = sorted({*present, *(name for row in self._pending for name in row)})
        if columns != present:
            _widen(path, columns)
        rows = io.StringIO()
        csv.DictWriter(rows, columns).writerows(self._pending)
        _append(path, rows.getvalue().encode())
        self._pending = []

    def finalize(self, status: str) -> None:
        """Called when a run ends, with "success" or "failed"."""
        self.save()


def _append(path: Path, lines: bytes) -> None:
    """All of them or, on a full disk, none: half a row would read as other numbers."""
    size = path.stat().st_size
    try:
        with path.open("r+b") as file:
            file.seek(size - 1)
            is_whole = file.read(1) == b"\n"  # unlike a line that a kill cut off
            file.write(lines if is_whole else b"\r\n" + lines)
    except BaseException:
        os.truncate(path, size)
        raise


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
