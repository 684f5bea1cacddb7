"""Replaces a file all at once: a reader, or a run after a crash, finds the old contents or the new."""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to. That file becomes `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write the file {os.fspath(path)}: it is a folder.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot replace {os.fspath(path)}: it is not a regular file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    # A whole folder, because a library may put temporary files of its own beside the one it writes.
    with _writing_in(target.parent), tempfile.TemporaryDirectory("", _prefix(), target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "rb") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # not every file system has modes
            draft.chmod(mode)
        os.replace(draft, target)


def _prefix() -> str:
    """Locks may not reach other machines, so each one clears up only after itself."""
    return f".graphcell-partial-{zlib.crc32(socket.gethostname().encode()):08x}-"


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Writers share a lock on the folder. So one that can have it alone knows that any draft is debris."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for debris in folder.glob(f"{_prefix()}*"):
                shutil.rmtree(debris, ignore_errors=True)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
        with suppress(OSError):
            os.fsync(descriptor)  # makes the rename survive a power cut
    finally:
        os.close(descriptor)
