"""Keeps compiled code between processes, in a folder that only its user can write.

An entry is one file, named by a digest of its key and of the compiler itself. It appears by a rename, and
starts with a checksum. Whatever goes wrong with the folder or an entry is a miss.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pathlib
import pickle
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcell.integers import ceil_div

_FOLDER = "code-1"
_DEFAULT_MEBIBYTES = 512
_BLOCK = 4096  # what a file takes up at least
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
_COMPILER = ("backend", "ir")  # the packages whose source decides what code a graph gets
_IMPORTED = time.time() - 1  # no later than those were


def location() -> pathlib.Path:
    if chosen := os.environ.get("GRAPHCELL_CACHE_DIR"):
        return pathlib.Path(os.path.expanduser(chosen), _FOLDER)
    import platformdirs

    with contextlib.suppress(RuntimeError):
        if (default := platformdirs.user_cache_path("graphcell")).is_absolute():
            return default / _FOLDER
    raise OSError("this user has no home folder, and GRAPHCELL_CACHE_DIR is not set")


def capacity() -> int:
    """In bytes."""
    setting = os.environ.get("GRAPHCELL_CACHE_SIZE") or str(_DEFAULT_MEBIBYTES)
    if not setting.isdecimal():
        raise ValueError(
            f"GRAPHCELL_CACHE_SIZE must be a whole number of MiB, or 0 for none, got {setting!r}."
        )
    return int(setting) << 20


def load(key: str) -> Any:
    """What was stored under this key, or None."""
    with contextlib.suppress(OSError), _opened() as folder:
        name = _file_name(key)
        with open(name, "rb", opener=functools.partial(_open_in, folder)) as file:
            checksum = file.read(hashlib.sha256().digest_size)
            content = file.read(os.fstat(file.fileno()).st_size)
        if checksum == _checksum(name, content or b""):
            with contextlib.suppress(OSError):
                os.utime(name, dir_fd=folder)  # the least recently used go first
            return pickle.loads(content)
    return None


def store(key: str, value: Any) -> None:
    with contextlib.suppress(OSError), _opened(create=True) as folder:
        name, content, room = _file_name(key), pickle.dumps(value, pickle.HIGHEST_PROTOCOL), capacity()
        if len(content) > room // 8:
            return
        # Listing the folder is slow, so it is done at random: on average once for each 128th of the room.
        if int.from_bytes(os.urandom(8)) % room < 128 * _on_disk(len(content)):
            _trim(folder, room * 3 // 4)
        partial = f"{name}.{os.urandom(8).hex()}"
        try:
            with open(partial, "xb", opener=functools.partial(_open_in, folder)) as file:
                file.writelines([_checksum(name, content), content])
            os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial, dir_fd=folder)


def look_at_source_again() -> None:
    _source_digest.cache_clear()


def describe() -> str:
    try:
        with _opened(create=True) as folder:
            sizes = [size for _, size, _ in _entries(folder)]
    except OSError as error:
        return f"not used: {error}"
    return f"{location()}, {len(sizes)} entries, {sum(sizes) / 2**20:.0f} of {capacity() >> 20} MiB"


def _opened(create: bool = False) -> contextlib.AbstractContextManager[int]:
    if capacity() == 0:
        raise OSError("GRAPHCELL_CACHE_SIZE is 0")
    if _source_digest() is None:
        raise OSError("graphcell's source is missing, or has changed while it ran")
    return _private_folder(create)


@contextlib.contextmanager
def _private_folder(create: bool) -> Iterator[int]:
    """A descriptor, so that the folder which was checked is the one which is used."""
    path = location()
    if create and not path.is_dir():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(f"other users can write to {path}")
        yield folder
    finally:
        os.close(folder)


def _open_in(folder: int, name: str, flags: int) -> int:
    """The file must be this user's too: the folder may have been open to others in the past."""
    file = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    status = os.fstat(file)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        os.close(file)
        raise PermissionError(f"other users can write to {name}")
    return file


def _file_name(key: str) -> str:
    return hashlib.sha256(f"{_source_digest()} {key}".encode()).hexdigest()


def _checksum(name: str, content: bytes) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(content)
    return digest.digest()


@functools.cache
def _source_digest() -> str | None:
    """None unless the source on disk is surely the one that is running."""
    import llvmlite

    digest = hashlib.sha256(f"{sys.version} {np.__version__} {llvmlite.__version__}".encode())
    root = pathlib.Path(__file__).parent.parent
    sources = sorted(path for package in _COMPILER for path in (root / package).rglob("*.py"))
    for path in sources:
        digest.update(f"\0{path.relative_to(root)}\0".encode() + path.read_bytes())
        if path.stat().st_ctime > _IMPORTED:
            return None
    return digest.hexdigest() if sources else None


def _on_disk(size: int) -> int:
    return max(1, ceil_div(size, _BLOCK)) * _BLOCK


def _entries(folder: int) -> Iterator[tuple[float, int, str]]:
    """The time of last use, size and name of each file of ours, those left half written included."""
    for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            yield status.st_mtime, _on_disk(status.st_size), name


def _trim(folder: int, room: int) -> None:
    for _, size, name in sorted(_entries(folder), reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                os.unlink(name, dir_fd=folder)
