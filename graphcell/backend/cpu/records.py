"""The tables that Python and the generated runtime share. Every field is one 64-bit word."""

from __future__ import annotations

import ctypes
from enum import IntEnum

WORD = 8


class Header(IntEnum):
    """Of a program."""

    INPUTS = 0
    OUTPUTS = 1
    SIGNATURE = 2  # an `Argument` for each input, then for each output; they are also the first slots
    SLOTS = 3
    PLACES = 4  # for each slot: an address, and 1 if that counts from the start of the frame
    CODE = 5
    FRAME_BYTES = 6
    SCRATCH_OFFSET = 7
    SCRATCH_BYTES = 8  # for each thread
    RELEASES_GIL = 9
    HAS_LARGE_RESULTS = 10


class Argument(IntEnum):
    DESCRIPTOR = 0  # NumPy's dtype object
    FLAGS = 1  # those that the array must have
    RANK = 2
    SHAPE = 3


class Frame(IntEnum):
    """The state of one call. After it come the address in each slot, the arena and the scratch memory."""

    STATUS = 0
    DETAIL = 1  # the site of a failed check, or the position of a bad argument
    LOG = 2  # a stack: for each `log`, its values and then its site
    CHUNK = 3  # the newest block of the heap on which stacks live; its first word links to the one before
    HEAP_NEXT = 4
    HEAP_END = 5
    THREAD_STATE = 6  # Python's, while the GIL is released


class Instance(IntEnum):
    """What one executable has of its own."""

    PROGRAM = 0
    SPARE_FRAME = 1


class Status(IntEnum):
    DONE = 0
    CHECK_FAILED = 1
    NO_MEMORY = 2
    BAD_ARGUMENT = 3
    RAISED = 4  # Python's exception is already set


class Opcode(IntEnum):
    """An instruction is an opcode and its operands, in `INSTRUCTION_WORDS` words."""

    CALL = 0  # kernel, operands, units, work
    SHARE = 1  # the same, among threads
    COPY = 2  # source, target, bytes
    JUMP = 3  # destination
    JUMP_UNLESS = 4  # destination, flag
    REPEAT_IF = 5  # destination, flag
    CHECK = 6  # flag, site
    PUSH = 7  # stack, value, result, bytes
    POP = 8  # stack, rest, top, bytes
    RETURN = 9
    EXCHANGE = 10  # the communicator's function and its table, source, target, site


INSTRUCTION_WORDS = 5
LINK_BYTES = 16  # a stack is the address of a link, or 0; the link holds the rest, and the top follows it


def read_word(address: int, field: int = 0) -> int:
    return ctypes.c_int64.from_address(address + WORD * field).value
