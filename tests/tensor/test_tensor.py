import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, ParameterTuple, Tensor, ops
from graphcell.common.initializer import Normal, initializer


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, gc.bool_),
        (3, gc.int64),
        (0.5, gc.float32),
        (1j, gc.complex64),
        ([[1, 2.5]], gc.float32),
        ((np.ones(2), np.ones(2)), gc.float32),
        ([], gc.float32),
        (range(3), gc.int64),
        (np.float64(0.1), gc.float64),
        (np.arange(6.0).reshape(2, 3).T, gc.float64),
        (np.arange(3, dtype=">i2"), gc.int16),
    ],
    ids=str,
)
def test_python_floats_become_float32_and_numpy_keeps_its_dtype(run, data, dtype):
    tensor = run(lambda: Tensor(data))
    assert tensor.dtype is dtype and tensor.tolist() == np.asarray(data).tolist()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, TypeError),
        ({"input_data": "1"}, TypeError),
        ({"input_data": [None]}, TypeError),
        ({"input_data": np.array(["a"])}, TypeError),
        ({"input_data": [[1], [1, 2]]}, ValueError),
        ({"input_data": [Tensor([1]), 2]}, ValueError),
        ({"input_data": 2**64}, OverflowError),
        ({"input_data": 1, "dtype": 32}, TypeError),
        ({"input_data": 1, "init": Normal()}, ValueError),
        ({"shape": (-1,), "dtype": gc.float32}, ValueError),
        ({"shape": (None, 2), "dtype": gc.float32}, TypeError),
    ],
)
def test_bad_data_is_refused(arguments, error):
    with pytest.raises(error, match="^Tensor"):
        Tensor(**arguments)


def test_the_constructor_copies_and_from_numpy_shares():
    array = np.zeros(3, np.float32)
    copied, shared = Tensor(array), Tensor.from_numpy(array)
    array[0] = 1
    shared[1] = 2
    assert (copied.tolist(), shared.tolist(), array.tolist()) == ([0, 0, 0], [1, 2, 0], [1, 2, 0])


def test_from_numpy_copies_what_it_cannot_share():
    for array in (np.zeros(4)[::2], np.zeros(2, ">f8"), np.frombuffer(bytes(16))):
        tensor = Tensor.from_numpy(array)
        tensor[0] = 1
        assert (tensor.tolist(), array.tolist()) == ([1, 0], [0, 0])


def test_asnumpy_shares_except_for_a_parameter(run):
    tensor, weight = Tensor([1.0]), Parameter([1.0])
    arrays = tensor.asnumpy(), weight.asnumpy()
    run(lambda a, b: (ops.assign(a, 5), ops.assign(b, 5)), tensor, weight)
    assert [array[0] for array in arrays] == [5, 1] and weight.item() == 5


def test_results_never_share_storage_with_inputs(run):
    x = Tensor([1.0, 2.0])
    for result in run(lambda x: (x.reshape(2), x[:], +x, x.astype(gc.float32), x**1, Tensor(x), x.T), x):
        result.asnumpy()[0] = 9
    assert x.tolist() == [1, 2]


def test_augmented_assignment_rebinds(run):
    def increment(x):
        x += 1
        return x

    x = Tensor(1)
    assert (run(increment, x).item(), x.item()) == (2, 1)


def test_a_tensor_with_one_element_converts_to_python():
    x = Tensor([[2.5]])
    assert (bool(x), int(x), float(x), complex(x), x.item(), f"{x:.2f}") == (True, 2, 2.5, 2.5, 2.5, "2.50")
    assert "abc"[Tensor(1)] == "b"
    with pytest.raises(TypeError, match="one integer"):
        range(x)
    with pytest.raises(ValueError, match=r"one element, got int64\[2\]"):
        bool(Tensor([1, 2]))


def test_a_tensor_is_a_sequence_with_a_hash():
    x = Tensor([[1, 2], [3, 4]])
    assert (len(x), [row.tolist() for row in x], 3 in x, 5 in x) == (2, [[1, 2], [3, 4]], True, False)
    assert {x: "found"}[x] == "found" and x not in (None, "text")
    with pytest.raises(TypeError, match="no dimensions"):
        iter(Tensor(1))


def test_numpy_functions_take_tensors():
    x = Tensor([1.0, 4.0])
    assert (np.sum(x), np.mean(a=x), np.sqrt(x).tolist()) == (5, 2.5, [1, 2])
    assert np.allclose(x, [1, 4]) and np.concatenate([x, x]).shape == (4,)
    assert np.ones(2, like=x).tolist() == [1, 1]


def test_text_shows_the_contents():
    assert (str(Tensor([1, 2])), repr(Tensor(1.5))) == ("[1 2]", "Tensor(shape=[], dtype=float32, value=1.5)")


def test_shape_queries_give_python_values(run):
    facts = run(lambda x: (ops.shape(x), ops.rank(x), ops.size(x), ops.dtype(x)), ops.zeros((2, 3)))
    assert facts == ((2, 3), 2, 6, gc.float32)


def test_print_and_partial(run, capsys):
    run(lambda x: ops.Print()("x is", ops.Partial()(ops.add, 1)(x), 3), Tensor([1, 2]))
    assert capsys.readouterr().out == "x is [2 3] 3\n"


def test_slopes_at_the_kinks(run):
    def slopes(x):
        return [gc.grad(f)(x) for f in (ops.relu, ops.softplus, ops.Elu(), lambda x: ops.maximum(0, x))]

    assert [slope.item() for slope in run(slopes, Tensor(0.0))] == [0, 0.5, 1, 1]


def test_a_class_that_is_ruled_out_adds_no_loss(run):
    loss, _ = run(
        lambda *pair: ops.SoftmaxCrossEntropyWithLogits()(*pair), Tensor([[0, -np.inf]]), Tensor([[1.0, 0]])
    )
    assert loss.tolist() == [0]


def test_erfc_is_accurate_in_its_tail(run):
    special = pytest.importorskip("scipy.special")
    x = np.linspace(2, 20, 37)
    assert gc.grad(ops.erfc)(Tensor(np.inf)).item() == 0
    np.testing.assert_allclose(run(lambda x: ops.erfc(x), Tensor(x)).asnumpy(), special.erfc(x), rtol=1e-10)


def test_training_operators_update_their_state(run):
    mean, variance, velocity = Parameter([10.0]), Parameter([10.0]), Parameter([4.0])

    def step(x):
        ops.BatchNorm(is_training=True, momentum=0.25)(x, x[0], x[0], mean, variance)
        ops.ApplyMomentum()(x[0], velocity, 0.1, x[1], 0.5)

    run(step, Tensor([[0.0], [4.0]]))
    assert (mean.item(), variance.item(), velocity.item()) == (7.5 + 2 / 4, 7.5 + 4 / 4, 2 + 4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_have_the_same_attributes_and_their_own_storage(duplicate):
    weight = Parameter(initializer("normal", 3, gc.bfloat16), name="w", requires_grad=False)
    twin = duplicate(weight)
    assert (type(twin), twin.name, twin.requires_grad, twin.dtype) == (Parameter, "w", False, gc.bfloat16)
    assert twin.tolist() == weight.tolist()
    source = Tensor([[1, 2]])
    duplicate(source[0])[0] = 5
    assert source.tolist() == [[1, 2]]


def test_operators_and_parameter_tuples_pickle():
    add, (weight,) = pickle.loads(pickle.dumps((ops.Add(), ParameterTuple([Parameter(2.0)]))))
    assert add(weight, 1).item() == 3


def test_tensors_without_data_allocate_nothing():
    tracemalloc.start()
    try:
        weight = Parameter(initializer("he_normal", (5000, 5000)))
        others = [Tensor(shape=weight.shape, dtype=gc.int8), weight.clone(), weight.clone("ones")]
        others.append(copy.deepcopy(weight).set_data(others[1]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


def test_set_data_keeps_the_shape_and_the_dtype():
    weight = Parameter([1.0, 2.0], name="w")
    assert weight.set_data(Tensor([3, 4])) is weight.data is weight
    assert (weight.dtype, weight.tolist()) == (gc.float32, [3, 4])
    with pytest.raises(ValueError, match="shape"):
        weight.set_data(Tensor([1.0]))
    with pytest.raises(TypeError, match="float64"):
        weight.set_data(np.zeros(2))


def test_assigning_to_data_sets_it(run):
    def decay(weight):
        weight.data -= 1

    weight = Parameter([3.0])
    run(decay, weight)
    assert weight.tolist() == [2]


def test_a_parameter_tuple_clones_with_a_prefix():
    weights = ParameterTuple([Parameter([1.0, 2.0], name="w", requires_grad=False)])
    (same,), (zeros,) = weights.clone("a"), weights.clone("b", init="zeros")
    assert (same.name, same.tolist(), zeros.name, zeros.tolist()) == ("a.w", [1, 2], "b.w", [0, 0])
    assert not zeros.requires_grad
    with pytest.raises(TypeError, match="only Parameters"):
        ParameterTuple([Tensor(1)])
