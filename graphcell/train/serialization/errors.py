"""What goes wrong with checkpoints."""

from __future__ import annotations

import os


class CheckpointError(ValueError, RuntimeError):
    """A checkpoint is damaged, or does not fit the net. MindSpore raises one base class for each."""


class MissingCheckpointError(FileNotFoundError, CheckpointError):
    pass


def unreadable(path: str | os.PathLike[str], cause: object) -> CheckpointError:
    return CheckpointError(f"Cannot load the checkpoint {os.fspath(path)}: {cause}.")


def other_version(found: str, known: str) -> str:
    return f"it has version {found!r:.20}, and this graphcell reads version {known}. Upgrade graphcell"
