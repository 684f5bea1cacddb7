"""What comes in from other libraries, and what goes out to them."""

import ml_dtypes
import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, ops

PLAIN = np.arange(24, dtype=np.float32).reshape(4, 6)


def unaligned():
    array = np.zeros(PLAIN.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(PLAIN.shape)
    array[...] = PLAIN
    return array


def read_only():
    return np.frombuffer(PLAIN.tobytes(), np.float32).reshape(PLAIN.shape)


ODD = {
    "transposed": np.asfortranarray(PLAIN),
    "strided": PLAIN.repeat(2, 1)[:, ::2],
    "reversed": PLAIN[::-1].copy()[::-1],
    "broadcast": np.broadcast_to(PLAIN[1], PLAIN.shape),
    "read-only": read_only(),
    "byte-swapped": PLAIN.astype(">f4"),
    "unaligned": unaligned(),
}


def product(x):
    x = Tensor(x)
    x[0] = x[1]
    return ops.matmul(x, x.T)


@pytest.mark.parametrize("name", ODD)
def test_an_odd_array_gives_the_right_values_and_is_left_alone(name, run):
    array = ODD[name]
    before, rows = array.tobytes(), array[[1, 1, 2, 3]]
    for data in (array, Tensor(array), Tensor.from_numpy(array), gc.from_dlpack(array), Parameter(array)):
        assert run(product, data).tolist() == (rows @ rows.T).tolist()
    Tensor.from_numpy(array)[...] = -1
    assert array.tobytes() == before
    with pytest.raises(BufferError, match="contiguous, aligned and writable"):
        gc.from_dlpack(array, copy=False)


def test_a_byte_swapped_array_is_a_valid_index(run):
    index = np.array([2, 0], ">i4")
    assert run(lambda x, i: x[i] + ops.gather(x, i, 0), Tensor([1, 2, 3]), index).tolist() == [6, 2]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, "ragged"),
        ([np.ones(2), np.ones(3)], ValueError, "ragged"),
        ([Tensor([1]), Tensor([1, 2])], ValueError, "one shape"),
        (np.array([1, None]), TypeError, "object"),
        ([1, None], TypeError, "NoneType"),
        (np.array(["a"]), TypeError, "cannot hold"),
        (np.zeros(1, "M8[s]"), TypeError, "cannot hold"),
        (np.zeros(1, [("a", "f4")]), TypeError, "cannot hold"),
        (np.ma.masked_equal([1, 2], 1), TypeError, "no mask"),
    ],
)
def test_data_that_is_no_tensor_is_refused_at_the_users_line(data, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_boundary_arrays.py"):
        Tensor(data)


@pytest.mark.parametrize("shape", [(2**25, 2**25), (2**40, 2**40)])
def test_an_allocation_that_cannot_succeed_is_a_memory_error(shape, run):
    x = Tensor([1.0])
    for allocate in (lambda x: x.broadcast_to(shape) + 1, lambda x: ops.ones(shape)):
        with pytest.raises(MemoryError):
            run(allocate, x)
    with pytest.raises(MemoryError):
        Tensor(shape=shape, dtype=gc.float32).asnumpy()
    assert run(lambda x: x + 1, x).tolist() == [2]


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, lambda x: gc.from_dlpack(x).asnumpy()])
def test_a_tensor_shares_its_memory_and_a_parameter_never_does(export):
    tensor, parameter = Tensor(PLAIN), Parameter(PLAIN)
    seen, copied = export(tensor), export(parameter)
    tensor[0] = parameter[0] = -1
    assert (seen[0] == -1).all()
    assert (copied == PLAIN).all()


def test_a_copy_is_made_or_refused_as_asked():
    tensor = Tensor(PLAIN)
    assert not np.shares_memory(np.array(tensor), tensor.asnumpy())
    assert not np.shares_memory(gc.from_dlpack(tensor, copy=True).asnumpy(), tensor.asnumpy())
    with pytest.raises(ValueError, match="only have a copy of this Parameter"):
        np.asarray(Parameter(PLAIN), copy=False)
    with pytest.raises(BufferError, match="only have a copy of this Parameter"):
        Parameter(PLAIN).__dlpack__(copy=False)
    with pytest.raises(BufferError, match="only be exported to the CPU"):
        tensor.__dlpack__(dl_device=(2, 0))


class Foreign:
    """Another library's array, which speaks only the protocol."""

    def __init__(self, source, device=1):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, lambda: (device, 0)


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint16, np.int64, ml_dtypes.bfloat16, np.float16, np.complex64]
)
def test_each_kind_of_dtype_survives_a_round_trip(dtype):
    array = PLAIN.astype(dtype)
    np.testing.assert_array_equal(gc.from_dlpack(Foreign(Tensor(array))).asnumpy(), array, strict=True)


def test_only_arrays_in_the_cpus_memory_are_taken():
    with pytest.raises(BufferError, match="CPU's memory"):
        gc.from_dlpack(Foreign(PLAIN, device=2))
    with pytest.raises(TypeError, match="__dlpack__"):
        gc.from_dlpack([1.0])
