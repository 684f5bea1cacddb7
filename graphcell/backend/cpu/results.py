"""Memory for large results, as an allocator for NumPy: aligned for vectors, and reused once its array dies.

The system's allocator hands large blocks back to the kernel, so each call would fault its results' pages in
again.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from graphcell.backend.cpu.linking import LoadedCode
from graphcell.backend.cpu.records import WORD, read_word
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64
from graphcell.backend.llvm.values import Value, smaller, where

LARGE_BYTES = 1 << 14
_MOST_SPARE_BLOCKS = 256
_MOST_SPARE_BYTES = 128 << 20
_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_FUNCTIONS = ("take_block", "take_zeroed_block", "resize_block", "return_block")  # in NumPy's order


class _Block(IntEnum):
    """The words before a block."""

    ALLOCATION = -1
    BYTES = -2


class _Spare(IntEnum):
    COUNT = 0
    BYTES = 1
    IN_USE = 2
    BLOCKS = 3  # the oldest first


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler, and then the spare blocks."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * len(_FUNCTIONS)),
        ("spare", ctypes.c_int64 * (_Spare.BLOCKS + _MOST_SPARE_BLOCKS + 1)),
    )


class Allocator:
    """Arrays refer to it until the process ends, so it must never be freed."""

    def __init__(self) -> None:
        self._handler = handler = _Handler(b"graphcell", 1)
        handler.context = ctypes.addressof(handler.spare)
        self._name = b"mem_handler"
        new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        self.capsule = new(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(handler), self._name, None)

    def bind(self, library: LoadedCode) -> None:
        self._handler.functions[:] = [library[name] for name in _FUNCTIONS]
        self._drop_spare = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(library["drop_spare"])

    def drop_spare(self) -> None:
        self._drop_spare(self._handler.context)


def functions() -> list[Function]:
    return [_new_block(), _take(), _take_zeroed(), _resize(), _return(), _drop_spare()]


def free_block(block: Value) -> None:
    block.function.call("PyMem_RawFree", Pointer.to(block)[_Block.ALLOCATION])


def allocation_of(block: int) -> int:
    """What `PyMem_RawFree` takes."""
    return read_word(block, _Block.ALLOCATION)


def _new_block() -> Function:
    """new_block(bytes) -> an aligned block, or 0. A large one lies on huge pages, if the system has them."""
    function = Function("new_block", [I64], I64)
    (nbytes,) = function.arguments
    alignment = where(nbytes >= _HUGE_PAGE, nbytes.like(_HUGE_PAGE), _CACHE_LINE)
    room = alignment + WORD * len(_Block)
    allocation = function.call("PyMem_RawMalloc", nbytes + room, result=I64)
    with function.if_(allocation == 0):
        function.return_(0)
    block = (allocation + room - 1) & -alignment
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with function.if_(nbytes >= _HUGE_PAGE):
            function.call("madvise", block, nbytes, function.constant(I32, mmap.MADV_HUGEPAGE), result=I32)
    Pointer.to(block)[_Block.ALLOCATION], Pointer.to(block)[_Block.BYTES] = allocation, nbytes
    function.return_(block)
    return function


@contextmanager
def _if_free(spare: Pointer) -> Iterator[None]:
    """Code that has the spare blocks to itself, or is skipped. That happens only where Python has no GIL."""
    in_use = spare + _Spare.IN_USE
    with spare.address.function.if_(in_use.atomic("xchg", 1) == 0):
        yield
        in_use.atomic("xchg", 0)


def _remove(spare: Pointer, position: Value) -> Value:
    function, blocks = position.function, spare + _Spare.BLOCKS
    block, count = blocks[position], spare[_Spare.COUNT] - 1
    for later in function.range(position, count):
        blocks[later] = blocks[later + 1]
    spare[_Spare.COUNT] = count
    spare[_Spare.BYTES] -= Pointer.to(block)[_Block.BYTES]
    return block


def _take() -> Function:
    """take_block(spare, bytes) -> the newest spare block of that size, or else a new one"""
    function = Function("take_block", [I64] * 2, I64)
    spare, nbytes = Pointer.to(function.arguments[0]), function.arguments[1]
    found = function.variable(0)
    with function.if_(nbytes >= LARGE_BYTES), _if_free(spare):
        position = function.variable(spare[_Spare.COUNT])
        with function.while_(lambda: (position.value > 0) & (found.value == 0)):
            position.value -= 1
            with function.if_(Pointer.to(spare[position.value + _Spare.BLOCKS])[_Block.BYTES] == nbytes):
                found.value = _remove(spare, position.value)
    with function.if_(found.value != 0):
        function.return_(found.value)
    function.return_(function.call("new_block", nbytes, result=I64))
    return function


def _take_zeroed() -> Function:
    """take_zeroed_block(spare, count, bytes of each) -> a block"""
    function = Function("take_zeroed_block", [I64] * 3, I64)
    nbytes = function.arguments[1] * function.arguments[2]
    block = function.call("new_block", nbytes, result=I64)
    with function.if_(block != 0):
        function.call("memset", block, function.constant(I32, 0), nbytes, result=I64)
    function.return_(block)
    return function


def _resize() -> Function:
    """resize_block(spare, block, bytes) -> a block"""
    function = Function("resize_block", [I64] * 3, I64)
    _, old, nbytes = function.arguments
    new = function.call("new_block", nbytes, result=I64)
    with function.if_((new != 0) & (old != 0)):
        function.call("memcpy", new, old, smaller(nbytes, Pointer.to(old)[_Block.BYTES]), result=I64)
        free_block(old)
    function.return_(new)
    return function


def _return() -> Function:
    """return_block(spare, block, bytes)"""
    function = Function("return_block", [I64] * 3)
    spare, block = Pointer.to(function.arguments[0]), function.arguments[1]
    with function.if_(block == 0):
        function.return_()
    nbytes = Pointer.to(block)[_Block.BYTES]
    is_kept = function.variable(0)
    with function.if_((nbytes >= LARGE_BYTES) & (nbytes <= _MOST_SPARE_BYTES)), _if_free(spare):
        spare[spare[_Spare.COUNT] + _Spare.BLOCKS], is_kept.value = block, 1
        spare[_Spare.COUNT] += 1
        spare[_Spare.BYTES] += nbytes
        with function.while_(
            lambda: (spare[_Spare.COUNT] > _MOST_SPARE_BLOCKS) | (spare[_Spare.BYTES] > _MOST_SPARE_BYTES)
        ):
            free_block(_remove(spare, function.as_value(0)))
    with function.if_(is_kept.value == 0):
        free_block(block)
    return function


def _drop_spare() -> Function:
    """drop_spare(spare)"""
    function = Function("drop_spare", [I64])
    spare = Pointer.to(function.arguments[0])
    with _if_free(spare):
        for position in function.range(0, spare[_Spare.COUNT]):
            free_block(spare[position + _Spare.BLOCKS])
        spare[_Spare.COUNT] = spare[_Spare.BYTES] = 0
    return function
