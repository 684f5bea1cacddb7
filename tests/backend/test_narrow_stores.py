"""A vector's last, partial store writes nothing past the end, whatever it was narrowed from."""

import ctypes

import numpy as np
import pytest

from graphcell.backend.cpu.linking import Library
from graphcell.backend.cpu.target import host_target
from graphcell.backend.llvm.functions import Function
from graphcell.backend.llvm.pointers import Pointer
from graphcell.backend.llvm.types import BOOL, I64, Type
from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import cast
from tests.backend.oracle import agree, sample

NARROWINGS = [(64, 32), (64, 16), (64, 8), (32, 16), (32, 8), (16, 8)]
ROOM = 80  # elements


@pytest.mark.parametrize(("wide", "narrow"), NARROWINGS)
def test_a_masked_store_writes_only_its_lanes(wide, narrow):
    """With one lane more than a register holds, LLVM itself arrives at a mask of one lane."""
    cases = [
        (lanes, count) for lanes in (2, 4, 8, 16, 32, 64) for count in (1, lanes // 4 + 1, lanes // 2 + 1)
    ]
    function = Function("narrowing", [I64, I64])
    source, target = (Pointer.to(a, Type("int", bits)) for a, bits in zip(function.arguments, (wide, narrow)))
    for row, (lanes, count) in enumerate(cases):
        mask = function.vector(BOOL, [k < count for k in range(lanes)])
        (target + row * ROOM).store((source.load(lanes) + 1).to(target.element), mask)

    given, found = np.arange(ROOM, dtype=f"int{wide}"), np.full((len(cases), ROOM), -1, f"int{narrow}")
    library = Library([function], host_target())
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library["narrowing"])
    run(given.ctypes.data, found.ctypes.data)
    np.testing.assert_array_equal(found, [np.where(given < count, given + 1, -1) for _, count in cases])


@pytest.mark.parametrize("size", [17, 33])
def test_a_narrowing_cast_stays_inside_its_result(size):
    narrow = [dtypes.bool_, dtypes.int8, dtypes.uint16, dtypes.int32, dtypes.bfloat16, dtypes.float16]
    for source in (dtypes.int64, dtypes.float32):
        arrays = [sample((size,), dtype) for dtype in (*narrow, source)]
        updates = {k: k for k in range(len(narrow))}  # arguments have a fence
        agree(lambda *xs: [cast(xs[-1], dtype) for dtype in narrow], *arrays, updates=updates, exact=True)
