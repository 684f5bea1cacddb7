import numpy as np
import pytest
from scipy import stats

import graphcell as gc
from graphcell import Tensor
from graphcell.common import initializer as init
from graphcell.common.initializer import initializer

SHAPE = (50, 20, 2, 3)  # fan-in 120, fan-out 300


def symmetric(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("made", "distribution"),
    [
        ("normal", stats.norm(0, 0.01)),
        (init.Normal(2, 5), stats.norm(5, 2)),
        (init.TruncatedNormal(3), stats.truncnorm(-2, 2, scale=3)),
        (init.TruncatedNormal(3, 1, -1, 3), stats.truncnorm(-1, 3, 1, 3)),
        (init.VarianceScaling(2, "fan_avg", "uniform"), symmetric((6 / 210) ** 0.5)),
        ("variance_scaling", stats.truncnorm(-2, 2, scale=120**-0.5 / stats.truncnorm(-2, 2).std())),
        ("Uniform", symmetric(0.07)),
        (init.XavierUniform(2), symmetric(2 * (6 / 420) ** 0.5)),
        ("xavier_normal", stats.norm(0, (2 / 420) ** 0.5)),
        ("HeUniform", symmetric((6 / 120) ** 0.5)),
        ("he_normal", stats.norm(0, (2 / 120) ** 0.5)),
        (init.HeNormal(1, "fan_out"), stats.norm(0, (1 / 300) ** 0.5)),
    ],
)
def test_draws_follow_the_distribution(made, distribution):
    gc.set_seed(0)
    values = initializer(made, SHAPE).asnumpy()
    assert (values.shape, values.dtype) == (SHAPE, np.float32)
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3


def test_constants(run):
    def constants():
        ones = Tensor(shape=(2,), dtype=gc.int8, init=init.One())
        return (
            initializer("zeros", 2),
            initializer(2.5, [2], gc.float16),
            initializer(init.Constant(7), ()),
            ones,
        )

    expected = [(gc.float32, [0, 0]), (gc.float16, [2.5, 2.5]), (gc.float32, 7), (gc.int8, [1, 1])]
    assert [(tensor.dtype, tensor.tolist()) for tensor in run(constants)] == expected


def test_an_initializer_fills_an_array_that_it_is_called_on():
    array = np.zeros((3, 2), np.float16)
    init.Normal(0.001, 5)(array)
    np.testing.assert_allclose(array, 5, atol=0.02)
    init.Constant(2)(array)
    assert (array == 2).all()


class Dice(init.Initializer):
    def _initialize(self, arr):
        arr[...] = np.random.randint(1, 7, arr.shape)


@pytest.mark.parametrize("made", ["normal", Dice()])
def test_contents_depend_on_the_seed_and_not_on_the_order_of_use(made):
    def contents(seed, order):
        gc.set_seed(seed)
        tensors = [initializer(made, 20), initializer(made, 20)]
        found = {i: tensors[i].tolist() for i in order}
        assert np.random.rand() == np.random.RandomState(seed).rand()
        return found

    first = contents(1, (0, 1))
    assert first == contents(1, (1, 0)) != contents(2, (0, 1)) and first[0] != first[1]


def test_a_subclass_of_one_of_ours_has_the_last_word():
    class Rectified(init.Normal):
        def _initialize(self, arr):
            super()._initialize(arr)
            arr[arr < 0] = 0

    values = initializer(Rectified(), 50).asnumpy()
    assert values.min() == 0 < values.max()


def test_copies_are_equal_and_apart_though_an_initializer_never_repeats_itself():
    generator = np.random.default_rng(0)

    class OwnGenerator(init.Initializer):
        def _initialize(self, arr):
            generator.random(dtype=arr.dtype, out=arr)

    weight = gc.Parameter(initializer(OwnGenerator(), 5))
    first, second = weight.clone(), weight.clone()
    assert first.tolist() == weight.tolist()
    gc.ms_function(lambda: gc.ops.assign(first, 0))()
    assert second.tolist() == weight.tolist() != first.tolist()


def test_identity_and_dirac_pass_their_input_on():
    images = gc.ops.randn(1, 4, 3, 3)
    weight = initializer(init.Dirac(groups=2), (4, 2, 3, 3))
    assert gc.ops.conv2d(images, weight, pad_mode="same", groups=2).tolist() == images.tolist()
    assert initializer("identity", (2, 3)).tolist() == np.eye(2, 3).tolist()


def test_an_initializer_in_compiled_code_draws_on_every_call():
    def draws(function):
        gc.set_seed(3)
        return [function().tolist() for _ in range(3)]

    def draw():
        return initializer("normal", 4) * 2

    assert draws(gc.ms_function(draw)) == draws(draw)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("gaussian", 2), ValueError, "no initializer 'gaussian'"),
        ((None, 2), TypeError, "init must be"),
        (("normal",), ValueError, "needs a shape"),
        (("normal", (2, -1)), ValueError, "at least 0"),
        (("he_normal", 5), ValueError, "two dimensions"),
        (("identity", 5), ValueError, "two dimensions"),
        (("dirac", (2, 2)), ValueError, "kernel"),
        ((Tensor([1.0]), 2), ValueError, "has the shape"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        initializer(*arguments)
