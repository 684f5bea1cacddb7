"""Generates the C function behind `Executable.run`, a METH_FASTCALL builtin that every program shares.

Its `self` is a tuple that starts with an array that holds an `Instance`, and a Python function that is called
with the frame's address when there is an error to raise or a log to emit.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum

import numpy as np

from graphcell.backend.cpu.linking import linked_address
from graphcell.backend.cpu.records import WORD, Argument, Frame, Header, Instance, Status
from graphcell.backend.cpu.results import free_block
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import I32, I64, U8
from graphcell.backend.llvm.values import Value, where

_OBJECT_WORDS = object.__basicsize__ // WORD  # the last of them is the type
_TUPLE_ITEMS = tuple.__basicsize__ // WORD


class _Array(IntEnum):
    """NumPy's PyArrayObject."""

    TYPE = _OBJECT_WORDS - 1
    DATA = _OBJECT_WORDS
    RANK = _OBJECT_WORDS + 1
    SHAPE = _OBJECT_WORDS + 2
    DESCRIPTOR = _OBJECT_WORDS + 5
    FLAGS = _OBJECT_WORDS + 6


class _NumpyApi(IntEnum):
    """Places in NumPy's table of C functions, which never change."""

    NEW_FROM_DESCR = 94
    EQUIV_TYPES = 182
    SET_HANDLER = 304


def addresses() -> dict[str, int]:
    """Of what the code uses in NumPy."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return {"ndarray": id(np.ndarray)} | {which.name: table[which] for which in _NumpyApi}


def _numpy_function(function: Function, which: _NumpyApi) -> Value:
    return linked_address(function, which.name)


def functions() -> list[Function]:
    return [_new_frame(), _take_inputs(), _make_outputs(), _make_large_outputs(), _run()]


def _new_frame() -> Function:
    """new_frame(program) -> a frame with its slots filled in, or 0"""
    function = Function("new_frame", [I64], I64)
    program = Pointer.to(function.arguments[0])
    address = function.call("new_block", program[Header.FRAME_BYTES], result=I64)
    with function.if_(address == 0):
        function.return_(0)
    frame, places = Pointer.to(address), Pointer.to(program[Header.PLACES])
    for slot in function.range(0, program[Header.SLOTS]):
        frame[slot + len(Frame)] = places[slot * 2] + places[slot * 2 + 1] * address
    function.return_(address)
    return function


def _take_inputs() -> Function:
    """take_inputs(program, frame, arguments, count) -> status"""
    function = Function("take_inputs", [I64] * 4, I64)
    program, frame, arguments = map(Pointer.to, function.arguments[:3])
    count = function.arguments[3]

    def refuse_if(wrong: Value, position: Value | int) -> None:
        with function.if_(wrong):
            frame[Frame.DETAIL] = position
            function.return_(Status.BAD_ARGUMENT)

    refuse_if(count != program[Header.INPUTS], -1)
    for k in function.range(0, count):
        array, wanted = Pointer.to(arguments[k]), Pointer.to(program[Header.SIGNATURE]) + k * len(Argument)
        refuse_if(array[_Array.TYPE] != linked_address(function, "ndarray"), k)
        rank, flags = ((array + field).of(I32)[0].to(I64) for field in (_Array.RANK, _Array.FLAGS))
        needed = wanted[Argument.FLAGS]
        refuse_if((rank != wanted[Argument.RANK]) | ((flags & needed) != needed), k)
        for axis in function.range(0, rank):
            refuse_if(Pointer.to(array[_Array.SHAPE])[axis] != Pointer.to(wanted[Argument.SHAPE])[axis], k)
        descriptors = array[_Array.DESCRIPTOR], wanted[Argument.DESCRIPTOR]
        with function.if_(descriptors[0] != descriptors[1]):
            refuse_if(
                function.call(_numpy_function(function, _NumpyApi.EQUIV_TYPES), *descriptors, result=U8) == 0,
                k,
            )
        frame[k + len(Frame)] = array[_Array.DATA]
    function.return_(Status.DONE)
    return function


def _make_outputs() -> Function:
    """make_outputs(program, frame) -> a tuple of new arrays, or 0 with an exception set"""
    function = Function("make_outputs", [I64, I64], I64)
    program, frame = map(Pointer.to, function.arguments)
    results = function.call("PyTuple_New", program[Header.OUTPUTS], result=I64)
    with function.if_(results == 0):
        function.return_(0)
    for k in function.range(0, program[Header.OUTPUTS]):
        slot = k + program[Header.INPUTS]
        wanted = Pointer.to(program[Header.SIGNATURE]) + slot * len(Argument)
        function.call("Py_IncRef", wanted[Argument.DESCRIPTOR])  # the array takes this reference
        form = wanted[Argument.DESCRIPTOR], wanted[Argument.RANK].to(I32), wanted[Argument.SHAPE]
        new = _numpy_function(function, _NumpyApi.NEW_FROM_DESCR)
        array = function.call(
            new, linked_address(function, "ndarray"), *form, 0, 0, function.constant(I32, 0), 0, result=I64
        )
        with function.if_(array == 0):
            function.call("Py_DecRef", results)
            function.return_(0)
        Pointer.to(results)[k + _TUPLE_ITEMS] = array
        frame[slot + len(Frame)] = Pointer.to(array)[_Array.DATA]
    function.return_(results)
    return function


def _make_large_outputs() -> Function:
    """make_large_outputs(program, frame) is `make_outputs` with our allocator in place of NumPy's."""
    function = Function("make_large_outputs", [I64, I64], I64)
    set_handler = _numpy_function(function, _NumpyApi.SET_HANDLER)
    previous = function.call(set_handler, linked_address(function, "allocator"), result=I64)
    with function.if_(previous == 0):
        function.return_(0)
    results = function.call("make_outputs", *function.arguments, result=I64)
    ours = function.call(set_handler, previous, result=I64)
    for handler in (ours, previous):
        function.call("Py_DecRef", handler)
    with function.if_(ours == 0):
        function.call("Py_DecRef", results)
        function.return_(0)
    function.return_(results)
    return function


def _run() -> Function:
    """run(self, arguments, count) -> the outputs, or 0 with an exception set"""
    function = Function("run", [I64] * 3, I64)
    owner, arguments, count = function.arguments
    items = Pointer.to(owner) + _TUPLE_ITEMS
    instance = Pointer.to(Pointer.to(items[0])[_Array.DATA])
    program = instance[Instance.PROGRAM]

    # A call that overlaps another gets a frame of its own. There may be no GIL to keep them apart.
    taken = function.variable((instance + Instance.SPARE_FRAME).atomic("xchg", 0))
    with function.if_(taken.value == 0):
        taken.value = function.call("new_frame", program, result=I64)
        with function.if_(taken.value == 0):
            function.return_(function.call("PyErr_NoMemory", result=I64))
    address = taken.value
    frame = Pointer.to(address)
    for field in (Frame.LOG, Frame.CHUNK, Frame.HEAP_NEXT, Frame.HEAP_END):
        frame[field] = 0

    status = function.variable(function.call("take_inputs", program, address, arguments, count, result=I64))
    results = function.variable(0)
    with function.if_(status.value == Status.DONE):
        makers = (
            function.address_of("make_large_outputs").to(I64),
            function.address_of("make_outputs").to(I64),
        )
        make = where(Pointer.to(program)[Header.HAS_LARGE_RESULTS] != 0, *makers)
        results.value = function.call(make, program, address, result=I64)
        status.value = Status.RAISED
    with function.if_(results.value != 0):
        releases_gil = Pointer.to(program)[Header.RELEASES_GIL] != 0
        with function.if_(releases_gil):
            frame[Frame.THREAD_STATE] = function.call("PyEval_SaveThread", result=I64)
        status.value = function.call("execute", program, address, result=I64)
        with function.if_(releases_gil):
            function.call("PyEval_RestoreThread", frame[Frame.THREAD_STATE])

    with function.if_((status.value != Status.DONE) | (frame[Frame.LOG] != 0)):
        frame[Frame.STATUS] = status.value
        with function.if_(~_finish_in_python(items[1], address, status.value)):
            function.call("Py_DecRef", results.value)
            results.value = 0
    _release(instance, address)
    function.return_(results.value)
    return function


def _finish_in_python(callback: Value, frame: Value, status: Value) -> Value:
    """Whether that went without an exception."""
    function = callback.function
    reply = function.variable(0)
    with function.if_(status != Status.RAISED):
        argument = function.call("PyLong_FromLongLong", frame, result=I64)
        with function.if_(argument != 0):
            reply.value = function.call("PyObject_CallOneArg", callback, argument, result=I64)
            function.call("Py_DecRef", argument)
            function.call("Py_DecRef", reply.value)
    return reply.value != 0


def _release(instance: Pointer, address: Value) -> None:
    function, frame = address.function, Pointer.to(address)
    with function.while_(lambda: frame[Frame.CHUNK] != 0):
        chunk = frame[Frame.CHUNK]
        frame[Frame.CHUNK] = Pointer.to(chunk)[0]
        function.call("PyMem_RawFree", chunk)
    replaced = (instance + Instance.SPARE_FRAME).atomic("xchg", address)
    with function.if_(replaced != 0):
        free_block(replaced)
