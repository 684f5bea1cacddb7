"""MindSpore's `.ckpt` format: one protobuf message, with an entry for each tensor.

    file   = { 1: entry } [ "crc_num", CRC-32 in 10 bytes ]
    entry  = 1: name, 2: tensor
    tensor = { 1: size of an axis }, 2: name of the type, 3: elements

It is parsed here because protobuf's own library stops at 2 GiB, and these files do not.
"""

from __future__ import annotations

import itertools
import math
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphcell.atomic import replacing
from graphcell.ir import dtypes
from graphcell.ir.values import NDArray
from graphcell.train.serialization.errors import unreadable

PIECE_BYTES = 512 * 2**20  # a larger tensor takes several entries
_MAX_AXES = 64  # NumPy's limit
_CRC_MARK, _CRC_BYTES = b"crc_num", 10
_VARINT, _BYTES = 0, 2  # protobuf's wire types
_TEXT = "str"
_TYPE_NAMES = {
    dtype.name: dtype.name.capitalize().replace("Ui", "UI").replace("Bf", "BF") for dtype in dtypes.ALL
}
_DTYPES = {written: dtypes.from_name(name) for name, written in _TYPE_NAMES.items()}


class _Piece(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    data: memoryview


# -------------------------------------------------------------------- writing


def write_ckpt(path: str | os.PathLike[str], values: Mapping[str, NDArray | str], checksum: bool) -> None:
    with replacing(path) as draft, open(draft, "wb") as file:
        crc = 0
        for name, value in values.items():
            for piece in _cut(name, value):
                for part in _head(piece), piece.data:
                    file.write(part)
                    crc = zlib.crc32(part, crc) if checksum else 0
        if checksum:
            file.write(_CRC_MARK + crc.to_bytes(_CRC_BYTES))


def _cut(name: str, value: NDArray | str) -> Iterator[_Piece]:
    if isinstance(value, str):
        yield _Piece(name, _TEXT, (0,), memoryview(value.encode("utf-32-le")))
        return
    data = np.ascontiguousarray(value, value.dtype.newbyteorder("=")).reshape(-1).view(np.uint8).data
    for start in range(0, len(data) or 1, PIECE_BYTES):
        yield _Piece(name, _TYPE_NAMES[value.dtype.name], value.shape, data[start : start + PIECE_BYTES])


def _head(piece: _Piece) -> bytes:
    """All of an entry but its elements, which come last."""
    tensor = b"".join(bytes([1 << 3 | _VARINT]) + _varint(size) for size in piece.shape)
    tensor += _field(2, piece.type.encode()) + _field(3, b"", len(piece.data))
    return _field(1, _field(1, piece.name.encode()) + _field(2, tensor, len(piece.data)), len(piece.data))


def _field(number: int, start: bytes, to_follow: int = 0) -> bytes:
    return bytes([number << 3 | _BYTES]) + _varint(len(start) + to_follow) + start


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


# -------------------------------------------------------------------- reading


def read_ckpt(path: str | os.PathLike[str], need_checksum: bool = False) -> dict[str, NDArray | str]:
    """Memory is taken only for bytes that the file really has, never for a size that it claims."""
    with open(path, "rb") as file:
        contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    values: dict[str, NDArray | str] = {}
    try:
        pieces = _pieces(_without_checksum(contents, need_checksum))
        for name, group in itertools.groupby(pieces, lambda piece: piece.name):
            if name in values:
                raise ValueError(f"it has the name {name!r} twice")
            values[name] = _joined(list(group))
    except ValueError as error:
        raise unreadable(path, error) from None
    return values


def _without_checksum(contents: memoryview, needed: bool) -> memoryview:
    end = len(contents) - len(_CRC_MARK) - _CRC_BYTES
    if end < 0 or contents[end:-_CRC_BYTES] != _CRC_MARK:
        if needed:
            raise ValueError("crc_check=True, but it is truncated or was saved without a checksum")
        return contents
    if zlib.crc32(contents[:end]) != int.from_bytes(contents[-_CRC_BYTES:]):
        raise ValueError("its contents do not match their checksum")
    return contents[:end]


def _pieces(contents: memoryview) -> Iterator[_Piece]:
    for field in _fields(contents):
        match field:
            case 1, memoryview() as entry:
                yield _piece(entry)
            case number, _:
                raise ValueError(f"it is damaged: it has field {number} where an entry should start")


def _piece(entry: memoryview) -> _Piece:
    match list(itertools.islice(_fields(entry), 3)):
        case [(1, memoryview() as name), (2, memoryview() as tensor)]:
            return _tensor(_text(name, "utf-8"), tensor)
        case [(1, memoryview() as name), (3, _)]:
            raise ValueError(
                f"{_text(name, 'utf-8')!r} is a hash table (MapParameter), which graphcell lacks"
            )
    raise ValueError("it is damaged: an entry is not a name and a tensor")


def _tensor(name: str, tensor: memoryview) -> _Piece:
    match list(itertools.islice(_fields(tensor), _MAX_AXES + 3)):
        case [*axes, (2, memoryview() as type), (3, memoryview() as data)]:
            shape = tuple(size for number, size in axes if number == 1 and isinstance(size, int))
            if len(shape) == len(axes):
                return _Piece(name, _text(type, "utf-8"), shape, data)
    raise ValueError(f"it is damaged: {name!r} is not a shape, a type and elements")


def _joined(pieces: list[_Piece]) -> NDArray | str:
    name, type, shape, data = pieces[0]
    if any((piece.type, piece.shape) != (type, shape) for piece in pieces):
        raise ValueError(f"it has the name {name!r} twice")
    if type == _TEXT and len(pieces) == 1:
        return _text(data, "utf-32-le").rstrip("\0")  # NumPy, which MindSpore writes with, pads ""
    if type not in _DTYPES:
        raise ValueError(f"{name!r} has the type {type[:40]!r}, which a Tensor cannot hold")
    dtype, found = _DTYPES[type].numpy, sum(len(piece.data) for piece in pieces)
    if shape == (0,) and found:  # how older files write a scalar
        shape = ()
    if found != (needed := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"{name!r} has {found} bytes, and {dtype.name}{list(shape)} needs {needed}")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"{name!r} has the impossible shape {list(shape)}")
    return np.frombuffer(bytearray().join(piece.data for piece in pieces), dtype).reshape(shape)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        if tag & 7 not in (_VARINT, _BYTES):
            raise ValueError(f"it is damaged: it has a field of the unknown kind {tag & 7}")
        number, position = _read_varint(message, position)
        if tag & 7 == _VARINT:
            yield tag >> 3, number
            continue
        if number > (left := len(message) - position):
            raise ValueError(
                f"it is truncated or damaged: a field claims {number} bytes, and {left} are left"
            )
        yield tag >> 3, message[position : position + number]
        position += number


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise ValueError("it is truncated or damaged: a number has no end")


def _text(data: memoryview, encoding: str) -> str:
    try:
        return str(data, encoding)
    except UnicodeDecodeError:
        raise ValueError(f"it is damaged: {bytes(data[:40])!r} should be text") from None
