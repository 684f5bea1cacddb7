import pickle

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor

NAMES = [
    "bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16",
    "uint32", "uint64", "bool", "complex64", "complex128",
]  # fmt: skip
DTYPES = [getattr(gc, name) for name in NAMES]


def test_dtypes_print_with_the_package_name():
    assert [str(dtype) for dtype in DTYPES] == [f"graphcell.{name}" for name in NAMES]
    assert gc.dtype_to_nptype(gc.int8) is np.int8 and gc.pytype_to_dtype(int) is gc.int64


@pytest.mark.parametrize("source", NAMES)
def test_every_dtype_casts_to_every_other(run, source):
    x = gc.to_tensor([0, 1, 2, 100], dtype=source)
    results = run(lambda x: [(x.to(name), x.to(dtype)) for name, dtype in zip(NAMES, DTYPES)], x)
    for dtype, pair in zip(DTYPES, results, strict=True):
        for result in pair:
            assert result.dtype is dtype
            assert result.tolist() == ([0, 1, 1, 1] if gc.bool in (dtype, x.dtype) else [0, 1, 2, 100])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "bool"])
def test_every_dtype_has_arithmetic(run, name):
    result = run(lambda x, name: (x.to(name) * 3 + x.to(name) - 1).sum(), Tensor([1, 2, 5]), name)
    assert (result.dtype.name, result.item()) == (name, 29)


FORMS = {
    "dtype": lambda x, other: x.to(gc.int8),
    "dtype, blocking": lambda x, other: x.to("int8", True),
    "device, dtype": lambda x, other: x.to("cpu", gc.int8),
    "place, dtype, blocking": lambda x, other: x.to(gc.CPUPlace(), "int8", False),
    "other": lambda x, other: x.to(other),
    "other, blocking": lambda x, other: x.to(other, True),
    "keywords": lambda x, other: x.to(dtype="int8", device=other.place, blocking=False),
    "keyword other": lambda x, other: x.to(other=other, non_blocking=True),
    "mixed": lambda x, other: x.to("cpu", dtype=np.int8, copy=True),
    "_to": lambda x, other: x._to("cpu", gc.int8, True),
    "_to with keywords": lambda x, other: x._to(dtype="int8"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_the_call(run, form):
    result = run(FORMS[form], Tensor([1.5, -2.5]), Tensor(0, gc.int8))
    assert (result.dtype, result.tolist(), str(result.place)) == (gc.int8, [1, -2], "Place(cpu)")


def test_strings_dtypes_places_and_flags_are_arguments_of_compiled_functions(eager_mode):
    @gc.jit.to_static
    def convert(x, device, dtype, blocking):
        return x.to(device, dtype, blocking)

    assert convert(Tensor(1), "cpu", "float16", True).dtype is gc.float16
    assert convert(Tensor(1), device=gc.CPUPlace(), dtype=gc.int8, blocking=False).dtype is gc.int8


def test_nothing_to_change_gives_the_tensor_itself(run):
    x = Tensor([1.0])
    assert run(lambda x: x.to("cpu", gc.float32), x) is x


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_copy_has_new_storage_and_keeps_stop_gradient(run, dtype, flag):
    x = gc.to_tensor([1, 2], dtype=dtype, place="cpu", stop_gradient=flag)
    copy = run(lambda x: x.to(copy=True), x)
    copy[0] = 7
    assert (x.tolist(), copy.tolist(), copy.stop_gradient) == ([1, 2], [7, 2], flag)


def test_stop_gradient_is_the_opposite_of_requires_grad():
    weight = Parameter([1.0])
    assert not weight.stop_gradient
    weight.stop_gradient = True
    assert not weight.requires_grad


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float64", "complex64"])
def test_float_casts_carry_gradients(run, name):
    found = run(gc.grad(lambda x: (x.to(name) * 3).to("float32").sum()), gc.to_tensor([1.0, 2.0]))
    assert (found.dtype, found.tolist()) == (gc.float32, [3, 3])


def test_places_are_equal_by_value():
    assert gc.CPUPlace() == Tensor(1).place != gc.CUDAPinnedPlace()
    assert len({gc.CUDAPlace(0), gc.CUDAPlace(0), gc.CUDAPlace(1)}) == 2
    assert pickle.loads(pickle.dumps(gc.CUDAPlace(1))) == gc.CUDAPlace(1)
    assert str(gc.CUDAPlace(1)) == "Place(gpu:1)"


@pytest.mark.skipif(gc.is_compiled_with_cuda(), reason="a GPU can be used")
@pytest.mark.parametrize("device", ["gpu", "gpu:1", "cuda", gc.CUDAPlace(0), gc.CUDAPinnedPlace()], ids=str)
def test_a_gpu_that_cannot_be_used_is_refused(run, device):
    with pytest.raises(RuntimeError, match=r"cannot be put in Place\(gpu"):
        run(lambda x: x.to(device), Tensor(1))
    with pytest.raises(RuntimeError, match="cannot be put in"):
        gc.to_tensor(1, place=device)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.to("error_device"), ValueError, "The device must be a string which is like"),
        (lambda x: x.to("gpu:-1"), ValueError, "The device must be a string which is like"),
        (lambda x: x.to(int), ValueError, "No matching signature found"),
        (lambda x: x.to("int8", "cpu"), ValueError, "No matching signature found"),
        (lambda x: x.to("int8", True, True), ValueError, "No matching signature found"),
        (lambda x: x.to(x, dtype="int8"), ValueError, "No matching signature found"),
        (lambda x: x.to("cpu", "int7"), ValueError, "There is no dtype 'int7'"),
        (lambda x: x.to(blocking=True, non_blocking=True), ValueError, "contradict"),
        (lambda x: x.to("cpu", colour=1), TypeError, "to() got an unexpected keyword argument"),
        (lambda x: x.to("cpu", device="cpu"), TypeError, "to() got multiple values"),
        (lambda x: x.to("cpu", "int8", True, True), TypeError, "to() received too many arguments"),
        (lambda x: x._to(int), ValueError, "device value error, must be str"),
    ],
)
def test_errors_keep_their_type_and_phrase(run, call, error, message):
    with pytest.raises(error) as caught:
        run(call, Tensor(1))
    assert message in str(caught.value)
