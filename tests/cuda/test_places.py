"""Where tensors are, and how they move: the same in eager and in compiled code."""

import copy
import pickle

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops
from graphcell.ir.values import DeviceArray

PLACES = {
    "cpu": "Place(cpu)",
    "gpu": "Place(gpu:0)",
    "cuda:0": "Place(gpu:0)",
    gc.CUDAPlace(0): "Place(gpu:0)",
    gc.CUDAPinnedPlace(): "Place(gpu_pinned)",
}
SOURCES = [None, "cpu", "gpu", gc.CUDAPinnedPlace()]


def is_on_device(tensor):
    return isinstance(tensor._value, DeviceArray)


def test_a_gpu_can_be_used():
    assert gc.is_compiled_with_cuda()


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_to_goes_from_any_place_to_any_other(run, source, blocking):
    for target, name in PLACES.items():
        x = gc.to_tensor([1.5, -2.5, 3.0], place=source, stop_gradient=False)
        y = run(lambda x, target: x.to(target, "int32", blocking), x, target)
        assert (str(y.place), y.dtype, y.tolist(), y.stop_gradient) == (name, gc.int32, [1, -2, 3], False)


@pytest.mark.parametrize("place", SOURCES[1:], ids=str)
def test_staying_gives_the_tensor_itself_unless_a_copy_is_asked_for(run, place):
    x = gc.to_tensor([1, 2], place=place)
    assert run(lambda x: x.to(x.place), x) is x
    for twin in (run(lambda x: x.to(copy=True), x), copy.deepcopy(x), Tensor(x)):
        twin[0] = 7
        assert (x.tolist(), twin.tolist(), twin.place) == ([1, 2], [7, 2], x.place)


def test_to_another_tensor_takes_its_place_and_dtype(run):
    y = run(lambda x, other: x.to(other), Tensor([1.5]), gc.to_tensor(0, "float16", "gpu"))
    assert (y.place, y.dtype, y.tolist()) == (gc.CUDAPlace(0), gc.float16, [1.5])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors_make_the_round_trip(run, shape):
    y = run(lambda x: (x.to("gpu") + 1).to(gc.CUDAPinnedPlace()).to("cpu"), Tensor(np.ones(shape)))
    np.testing.assert_array_equal(y.asnumpy(), np.full(shape, 2.0), strict=True)


def test_a_blocking_copy_has_finished_and_another_is_only_queued(emulator, gpu):
    queue = emulator._objects[gpu.stream - 1][1].queue
    pinned = gc.to_tensor([1.0, 2.0], place=gc.CUDAPinnedPlace())
    x = pinned.to("gpu")
    assert not queue
    back = pinned.to("gpu", non_blocking=True).to(gc.CUDAPinnedPlace(), blocking=False)
    assert len(queue) == 2
    assert back.tolist() == x.tolist() == [1, 2]


@pytest.mark.parametrize("place", ["cpu", gc.CUDAPinnedPlace()], ids=str)
def test_the_source_may_change_once_a_call_has_returned(run, place):
    source, zeros = Tensor([1.0, 2.0]).to(place), gc.to_tensor([0.0, 0.0], place="gpu")
    y = run(lambda x: x.to("gpu") + zeros, source)
    source.asnumpy()[:] = 9
    assert y.tolist() == [1, 2]


@pytest.mark.parametrize(
    "use", [lambda p, x: x.assign_value(p), lambda p, x: p * 1, lambda p, x: p.reshape(2)]
)
def test_pinned_memory_may_change_once_an_operator_has_returned(run, gpu_target, use):
    pinned, x = gc.to_tensor([[1.0, 2.0]], place=gc.CUDAPinnedPlace()), Tensor([[0.0, 0.0]]).to("gpu")
    contents, y = pinned.asnumpy(), run(lambda pinned, x: use(pinned, x) + 0, pinned, x)
    contents[:] = 9
    assert y.asnumpy().ravel().tolist() == [1, 2]


def test_gradients_go_back_to_where_their_tensor_is(run):
    def loss(a, b):
        return (a.to("gpu") * b).to("cpu").sum()

    a, b = gc.to_tensor([1.0, 2.0], place="cpu"), gc.to_tensor([3.0, 4.0], place="gpu")
    found = run(gc.grad(loss, (0, 1)), a, b)
    assert [(g.place, g.tolist()) for g in found] == [(a.place, [3, 4]), (b.place, [1, 2])]


def test_what_has_no_place_follows_a_tensor_on_the_gpu(run):
    def mixed(x, plain, count):
        picked = x[[2, 0]] * plain[:2] + np.array([1, 2], np.float32) + ops.ones((2,), gc.float32) * count
        return ops.concat([picked, ops.dropout(x, 0.0), Tensor([x[0], 5.0])])

    for count in (1, 2, 3):
        y = run(mixed, gc.to_tensor([1.0, 2.0, 3.0], place="gpu"), Tensor([10.0, 20.0, 30.0]), count)
        assert (y.place, y.tolist()) == (gc.CUDAPlace(0), [31 + count, 22 + count, 1, 2, 3, 1, 5])


@pytest.mark.parametrize(
    "on_cpu", [lambda: gc.to_tensor([1.0], place="cpu"), lambda: Tensor([1.0]).to("cpu")]
)
def test_tensors_that_were_put_on_different_devices_do_not_mix(run, on_cpu):
    with pytest.raises(
        RuntimeError, match=r"different devices, Place\(cpu\) and Place\(gpu:0\)(?s:.*)test_places"
    ):
        run(lambda a, b: a * 2 + b, on_cpu(), Tensor([1.0]).to("gpu"))


def test_two_gpus_exchange_tensors_but_do_not_mix_them(run, second_gpu):
    x = gc.to_tensor([1.0, 2.0], place="gpu:0")
    y, z = run(lambda x: ((x + 1).to("gpu:1") * 2, x - 1), x)
    assert [(t.place.index, t._value.storage.device.index) for t in (y, z)] == [(1, 1), (0, 0)]
    run(lambda x, y: (x.assign_value(y), y.assign_value(y + 1)), x, y)
    assert (x.tolist(), y.tolist(), x.place.index) == ([4, 6], [5, 7], 0)
    with pytest.raises(ValueError, match=r"Place\(gpu:0\) and Place\(gpu:1\)"):
        run(lambda x, y: x + y, x, y)


def test_a_gpu_that_does_not_exist_is_refused(run):
    with pytest.raises(RuntimeError, match="there is no GPU 99"):
        run(lambda x: x.to("gpu:99"), Tensor(1))
    with pytest.raises(RuntimeError, match="there is no GPU 99"):
        gc.set_context(device_target="GPU", device_id=99)
    assert gc.get_context("device_target") == "CPU"


def test_asnumpy_and_pickles_are_copies():
    x = gc.to_tensor([1, 2], place="gpu")
    x.asnumpy()[0] = 7
    assert x.tolist() == pickle.loads(pickle.dumps(x)).tolist() == [1, 2]


def test_device_target_moves_tensors_when_they_are_used_and_back_again(run, gpu_target):
    x, weight = Tensor([1.0, 2.0]), Parameter(Tensor([3.0, 4.0]))
    assert not is_on_device(x)
    y = run(lambda x: ops.assign_add(weight, x) * x, x)
    assert all(is_on_device(t) and t.place == gc.CUDAPlace(0) for t in (x, weight, y))
    gc.set_context(device_target="CPU")
    run(lambda x: ops.assign_add(weight, x), y)
    assert (weight.tolist(), weight.place, is_on_device(weight)) == ([8, 18], gc.CPUPlace(), False)


def test_device_id_chooses_the_default_gpu(run, gpu_target, second_gpu):
    x = Tensor([1.0]) + 1
    gc.set_context(device_id=1)
    y = run(lambda x: x * 3, x)
    assert (y.place, y._value.storage.device.index, y.tolist()) == (gc.CUDAPlace(1), 1, [6])


def test_a_tensor_that_was_put_on_the_cpu_stays_there_whatever_the_target(run, gpu_target):
    y = run(lambda x: x * Tensor([2.0]) + 1, Tensor([3.0]).to("cpu"))
    assert (y.place, is_on_device(y), y.tolist()) == (gc.CPUPlace(), False, [7])


def test_memory_that_numpy_shares_stays_shared(run, gpu_target):
    array = np.array([1.0, 2.0], np.float32)
    x = Tensor.from_numpy(array)
    for expected in ([2, 4], [4, 14]):
        run(lambda x: x.assign_value(x * 2), x)
        assert array.tolist() == expected
        array[1] = 7


def test_a_failed_check_leaves_what_python_would_have(gpu_target):
    before, after = Parameter(Tensor([0.0])), Parameter(Tensor([0.0]))

    @gc.jit
    def step(x, index):
        ops.assign_add(before, 1.0)
        ops.assign_add(after, x[index])

    step(Tensor([5.0, 6.0]), Tensor(1))
    with pytest.raises(IndexError):
        step(Tensor([5.0, 6.0]), Tensor(2))
    assert (before.tolist(), after.tolist()) == ([2], [6])


def test_an_update_leaves_the_contents_that_a_tape_needs(gpu_target, eager_mode):
    weight = Parameter(Tensor([3.0]))
    tape = gc.ir.autodiff.Tape()
    x = Tensor([1.0])
    tape.watch(x._value)
    with tape.active():
        y = x * weight
    gc.jit(lambda: ops.assign_add(weight, 1.0), strict=True)()
    (found,) = tape.gradients([y._value], [Tensor([1.0])._value], [x._value])
    assert (found.data.tolist(), weight.tolist()) == ([3], [4])


def test_cell_to_moves_the_parameters_in_place(run):
    net, x = nn.Dense(3, 2), Tensor(np.ones((1, 3), np.float32))
    weight, expected = net.weight, run(net, x).asnumpy()
    for device in ("gpu", "cpu"):
        assert net.to(device) is net and net.weight is weight
        y = run(net, x)
        assert y.place == weight.place == weight.clone("zeros").place == Tensor(0).to(device).place
        np.testing.assert_allclose(y.asnumpy(), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="The device must be"):
        net.to("float16")


def test_random_numbers_are_those_of_the_cpu(run):
    def draws(target):
        gc.set_context(device_target=target)
        gc.set_seed(3)
        return run(lambda: ops.UniformReal()((5, 7))).asnumpy()

    np.testing.assert_array_equal(draws("GPU"), draws("CPU"))
