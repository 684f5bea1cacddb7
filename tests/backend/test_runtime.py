import dataclasses
import gc
import os
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphcell.backend.cpu import codegen, loading
from graphcell.backend.cpu.linking import LoadedCode
from graphcell.backend.cpu.objects import object_codes
from graphcell.backend.cpu.target import host_target
from graphcell.backend.executable import CheckFailed, compile_graph
from graphcell.backend.llvm.functions import Function
from graphcell.ir import dtypes
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import PRIMITIVES, Primitive, at
from graphcell.ir.primitives import effects, sources
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import reductions as r
from graphcell.ir.primitives import views as v
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.control import loop
from graphcell.ir.types import TensorType
from tests.backend.oracle import agree, compiled, graph_of, sample


def heavy(x):
    return e.tanh(matmul(x, x * 0.1, transpose_a=False, transpose_b=True)) + v.transpose(x, perm=(1, 0))


def test_results_share_storage_with_nothing():
    x, table = sample((4,)), sample((4,), seed=1)
    run = compiled(lambda x, y: [x, x, sources.literal(table), x + y], x, x).run
    arrays = [x, *run(x, x), *run(x, x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.owndata and array.flags.writeable for array in arrays[1:])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "bad",
    [
        [1.0] * 4,
        np.zeros(5, np.float32),
        np.zeros((4, 1), np.float32),
        np.zeros(4, np.int32),
        np.zeros(4, ">f4"),
        np.zeros(8, np.float32)[::2],
        np.zeros(17, np.uint8)[1:].view(np.float32),
        read_only(np.zeros(4, np.float32)),
    ],
)
def test_an_unsuitable_argument_is_refused(bad):
    x = sample((4,))
    run = compiled(lambda x, y: x + y, x, x, updates={0: 1}).run
    with pytest.raises(TypeError, match=r"argument 1 .* float32\[4\]"):
        run(read_only(x), bad)
    with pytest.raises(TypeError, match="takes 2 arrays"):
        run(x)


def test_an_equivalent_dtype_is_accepted():
    assert compiled(lambda x: x + 1, np.zeros(2, np.int64)).run(np.zeros(2, np.longlong))[0].tolist() == [
        1,
        1,
    ]


def test_updates_must_fit_their_inputs():
    with pytest.raises(ValueError, match="cannot update input 0"):
        compiled(lambda x: x > 0, sample((2,)), updates={0: 0})
    with pytest.raises(ValueError, match="same input"):
        compiled(lambda x: [x, x], sample((2,)), updates={0: 0, 1: 0})


def test_a_primitive_without_a_lowering_is_named_with_its_line():
    mystery = Primitive("mystery", lambda x: x, lambda x: x)
    del PRIMITIVES["mystery"]
    with (
        at(Origin("model.py", 7, "construct")),
        pytest.raises(NotImplementedError, match=r"mystery.\n.*model.py:7"),
    ):
        compiled(mystery, sample((2,)))


def test_threads_may_share_an_executable():
    inputs = [sample((150, 150), seed=seed) for seed in range(8)]
    run = agree(heavy, inputs[0]).run
    expected = [run(x)[0] for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for _ in range(20):
            np.testing.assert_array_equal([result for (result,) in pool.map(run, inputs)], expected)


def test_threads_may_compile_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(lambda k: agree(lambda x: x * (k % 5), sample((77,))), range(16)))) == 16


def test_a_log_may_call_the_same_executable():
    seen = []

    def emit(n):
        seen.append((int(n), int(run(np.array(n - 1))[0]) if n else None))

    run = compiled(lambda n: [*effects.log(n, emit=emit), n * 10], np.array(0)).run
    assert run(np.array(2))[0] == 20
    assert seen == [(0, None), (1, 0), (2, 10)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_run_and_compile():
    x = sample((150, 150))
    run = compiled(heavy, x).run
    (expected,) = run(x)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            agree(lambda x: heavy(x) * 1.25, x)
            os._exit(not np.array_equal(run(x)[0], expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_an_endless_loop_and_changes_nothing():
    x = np.array(1)
    run = compiled(
        lambda x: loop([x + 2], lambda x: e.ne(x, x * 0), lambda x: [x + 2]), x, updates={0: 0}
    ).run
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()  # runs only if the GIL is free
            run(x)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert x == 1
    x[...] = -8
    assert (run(x), x) == ((), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: v.broadcast_to(x, (1 << 45,)),
        lambda x: v.slice_axis(r.cumsum(v.broadcast_to(x, (1 << 45,)), axis=0, reverse=True), 0, 0, 1),
        lambda x: v.broadcast_to(x, (1 << 40, 1 << 40)),
    ],
    ids=["result", "arena", "uncountable"],
)
def test_an_impossible_allocation_raises(function):
    x = sample((1,))
    with pytest.raises(MemoryError):
        compiled(function, x).run(x)


def test_positions_may_pass_32_bits():
    def function(x):
        counts = sources.iota(type=TensorType(dtypes.int64, (2**32 + 7,)), axis=0)
        rows = v.reshape(v.slice_axis(counts, 0, 7, 2**32 + 7), shape=(2**16, 2**16))
        return v.slice_(v.transpose(rows, perm=(1, 0)), starts=(9, 1), sizes=(2, 32), steps=(1, 2**11))

    x = sample(())
    expected = 7 + (9 + np.arange(2)[:, None]) + (1 + np.arange(32) * 2**11) * 2**16
    np.testing.assert_array_equal(compiled(function, x).run(x)[0], expected)


def test_calls_leak_nothing_and_the_arena_goes_with_the_executable():
    def function(x, limit):
        effects.log(limit, emit=lambda _: None)
        effects.check(limit > 0, error=ValueError, message="")
        return r.cumsum(r.cumsum(x, axis=0, reverse=False), axis=0, reverse=True)

    def traced():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    x, one, slack = sample((50_000,)), np.array(1), 32_000  # half of the smallest leak
    executable = compiled(function, x, one)
    tracemalloc.start()
    try:
        before = traced()
        for _ in range(4000):
            executable.run(x, one)
            with pytest.raises(CheckFailed):
                executable.run(x, np.array(0))
        assert 0 <= traced() - before - executable.arena_bytes - x.nbytes < slack  # one spare result
        del executable
        assert traced() - before < slack
    finally:
        tracemalloc.stop()


def test_code_is_unloaded_once_nothing_refers_to_it(monkeypatch):
    x = sample((3,))
    with monkeypatch.context() as patch:
        patch.setattr("graphcell.backend.executable._compiled", loading.Recent(0))
        patch.setattr(loading, "_loaded", loading.Recent(0))
        compiled(e.neg, x)
        made, library = [], LoadedCode
        patch.setattr(loading, "LoadedCode", lambda *arguments: made.append(library(*arguments)) or made[-1])
        run = compiled(e.neg, x).run
    code = weakref.ref(made.pop())
    gc.collect()
    np.testing.assert_array_equal(run(x)[0], -x)
    del run
    assert code() is None


def test_equal_kernels_and_equal_graphs_compile_once(monkeypatch):
    def layers(count):
        def function(x):
            for _ in range(count):
                x = e.tanh(matmul(x, x, transpose_a=False, transpose_b=False) * 0.0123)
            return x

        return function

    x = sample((20, 20))
    agree(layers(1), x)
    monkeypatch.setattr(codegen, "emit_kernel", None)
    assert len(agree(layers(12), x).kernels) == 12
    monkeypatch.setattr("graphcell.backend.cpu.compilation.lower", None)
    with at(Origin("other.py", 3)):
        assert compiled(layers(1), x).kernels[0].origin.file == "other.py"


def test_graphs_that_differ_in_a_constant_or_a_message_stay_apart():
    x = np.ones(2, np.float32)
    assert [np.signbit(compiled(lambda x, z=zero: x * z, x).run(x)[0][0]) for zero in (0.0, -0.0)] == [
        False,
        True,
    ]
    for message in ("first", "second"):
        table = np.array([len(message), 0], np.float32)
        agree(lambda x, table=table: x + sources.literal(table), x)
        with pytest.raises(CheckFailed, match=message):
            compiled(lambda x, text=message: effects.check(x < 0, error=ValueError, message=text), x).run(x)


def test_a_long_chain_needs_few_kernels_and_little_memory():
    def chain(x):
        for step in range(3000):
            x = v.reverse(x, axes=(0,)) if step % 500 == 0 else e.maximum(x * -1.0, x + 1)
        return x

    x = sample((100,))
    executable = compile_graph(graph_of(chain, x))
    agree(chain, x)
    assert len(executable.kernels) < 200 and executable.arena_bytes < 4 * x.nbytes


def test_large_results_reuse_memory_only_once_nothing_refers_to_it():
    x = sample((300, 100))
    run = compiled(lambda x: x + 1, x).run
    (first,) = run(x)
    address, row = first.ctypes.data, first[7]
    del first
    later = [run(x * k)[0] for k in range(300)]
    assert len({address, *[result.ctypes.data for result in later]}) == 301
    np.testing.assert_array_equal(row, x[7] + 1)
    del later, row
    (again,) = run(x)
    assert again.ctypes.data == address and address % 64 == 0
    again.resize((900, 100), refcheck=False)
    np.testing.assert_array_equal(again, np.concatenate([x + 1, 0 * x, 0 * x]))
    assert np._core.multiarray.get_handler_name(np.ones(1 << 16)) == "default_allocator"


def test_kernels_compile_when_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    target = dataclasses.replace(host_target(), threads=2)
    functions = [Function(name, []) for name in ("first", "second")]
    expected = object_codes(functions, target)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert object_codes(functions, target) == expected
    assert [code.exports for code in expected] == [("first",), ("second",)]
