"""Finds a dataset's files as people download them: loose, gzipped, in a subfolder or in an archive.

Nothing is unpacked to disk. A reader gets a stream, and takes no more from it than it has reason to.
"""

from __future__ import annotations

import gzip
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from graphcell.nn import arguments

_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")
_MAX_DEPTH = 2  # as in "FashionMNIST/raw/"
_CHUNK_BYTES = 2**22
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)

Reader = Callable[[IO[bytes]], Any]  # raises ValueError with what is wrong, to follow the file's name


class DatasetError(ValueError, RuntimeError):
    """A data file is missing, damaged or not what its name says. MindSpore raises both base classes."""


class MissingDataError(FileNotFoundError, DatasetError):
    pass


class Found(NamedTuple):
    path: str
    contents: Any


def to_location(owner: object, dataset_dir: Any) -> Path:
    path = Path(
        arguments.instance(owner, "dataset_dir", dataset_dir, str | os.PathLike, "a path")
    ).expanduser()
    if not path.exists():
        raise MissingDataError(f"{type(owner).__name__}: {path} does not exist.")
    return path


def read_files(location: Path, readers: Mapping[str, Reader], archive_hint: str) -> dict[str, Found]:
    """What the reader of each name makes of that file, for those that exist.

    Archives are searched if no file is loose. Of several, only those with `archive_hint` in their names.
    """
    found: dict[str, Found] = {}
    for name, path in _loose_files(location, readers).items():
        with _blaming(path), open(path, "rb") as file:
            found[name] = Found(str(path), readers[name](_unzipped(file)))
    for archive in [] if found else _archives(location, archive_hint):
        with _blaming(archive):
            for member, stream in _members(archive, lambda name: _plain_name(name) in readers):
                name, where = _plain_name(member), f"{archive}/{member}"
                with _blaming(where):
                    new = Found(where, readers[name](_unzipped(stream)))
                if _home(found.setdefault(name, new).path) != _home(where):
                    raise _ambiguous(found[name].path, where)
    return found


def read_up_to(stream: IO[bytes], count: int) -> bytearray:
    """Memory grows with what the stream really holds, however large `count` is."""
    data = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, count - len(data))):
        data += chunk
    return data


def _plain_name(path: str | PurePath) -> str:
    """Some archivers unpack "images-idx3-ubyte.gz" as "images.idx3-ubyte"."""
    return PurePath(path).name.lower().removesuffix(".gz").replace(".idx", "-idx")


def _home(path: str | PurePath) -> PurePath:
    """Its folder. Some archivers put each file into a folder of its own name, which does not count."""
    parent = PurePath(path).parent
    return parent.parent if _plain_name(parent) == _plain_name(path) else parent


def _ambiguous(first: object, second: object) -> DatasetError:
    return DatasetError(f"Both {first} and {second} exist. Name the folder of the one you mean.")


def _loose_files(folder: Path, names: Mapping[str, Any]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for depth in range(_MAX_DEPTH + 1):
        missing = names.keys() - found.keys()
        paths = folder.glob("*/" * depth + "*") if missing else ()
        for path in sorted(path for path in paths if _plain_name(path) in missing and path.is_file()):
            if _home(first := found.setdefault(_plain_name(path), path)) != _home(path):
                raise _ambiguous(first, path)
    return found


def _archives(location: Path, hint: str) -> list[Path]:
    if location.is_file():
        if not location.name.lower().endswith(_ARCHIVES):
            raise DatasetError(
                f"{location} is neither a folder nor an archive. Name the folder that it is in."
            )
        return [location]
    archives = sorted(p for p in location.iterdir() if p.name.lower().endswith(_ARCHIVES) and p.is_file())
    return archives if len(archives) == 1 else [path for path in archives if hint in path.name.lower()]


def _members(archive: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, IO[bytes]]]:
    with open(archive, "rb") as file:
        if file.peek(2).startswith(b"PK"):
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    if is_wanted(entry.filename) and not entry.filename.endswith("/"):
                        yield entry.filename, zipped.open(entry)
            return
        stream = _unzipped(file)
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                if member.isfile() and is_wanted(member.name) and (contents := tar.extractfile(member)):
                    yield member.name, contents
        while stream.read(_CHUNK_BYTES):  # gzip's checksum is at the very end
            pass


def _unzipped(stream: Any) -> Any:
    """By the contents, because browsers unpack files without renaming them."""
    return gzip.GzipFile(fileobj=stream) if stream.peek(3).startswith(b"\x1f\x8b\x08") else stream


@contextmanager
def _blaming(path: object) -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except _DAMAGE as error:
        raise DatasetError(f"{path} is truncated or damaged ({error}). Download it again.") from None
    except (OSError, RuntimeError, UnicodeError) as error:  # zipfile's, for a password or an unknown method
        raise DatasetError(f"{path} cannot be read: {error}.") from None
    except ValueError as error:
        raise DatasetError(f"{path} {error}.") from None
