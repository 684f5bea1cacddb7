import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn, ops

X = np.float32([0.5, -1.0, 2.0])


@pytest.fixture(params=[gc.PYNATIVE_MODE, gc.GRAPH_MODE], ids=["eager", "compiled"], autouse=True)
def mode_with_fallback(request):
    before = gc.get_context("mode")
    gc.set_context(mode=request.param)
    yield
    gc.set_context(mode=before)


def same(first, *others):
    return first


class Around(nn.Cell):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator

    def construct(self, x):
        return self.operator(x * 2) * x


def test_a_numpy_function_has_the_gradient_that_was_declared():
    slope = ops.Custom(lambda x, dout: np.cos(x) * dout, same, same, "pyfunc")
    net = Around(ops.Custom(np.sin, same, same, "pyfunc", bprop=lambda x, out, dout: (slope(x, dout),)))
    np.testing.assert_allclose(net(Tensor(X)), np.sin(2 * X) * X, 1e-6)
    np.testing.assert_allclose(gc.grad(net)(Tensor(X)), np.sin(2 * X) + 2 * np.cos(2 * X) * X, 1e-6)


def test_a_numpy_function_can_give_several_results_and_cannot_change_its_inputs():
    def sort(x, k):
        order = x.argsort()[:k]
        x.sort()
        return x, order

    x = Tensor(X)
    values, order = gc.jit(lambda x: ops.Custom(sort, ([3], [2]), (gc.float32, gc.int32))(x, 2))(x)
    assert (values.tolist(), order.tolist(), order.dtype) == ([-1, 0.5, 2], [1, 0], gc.int32)
    assert x.tolist() == X.tolist()


def test_a_missing_gradient_is_an_error_only_where_it_is_needed():
    sine = ops.Custom(np.sin, same, same)
    with pytest.raises(RuntimeError, match="sin has no gradient"):
        gc.grad(Around(sine))(Tensor(X))
    np.testing.assert_allclose(gc.grad(lambda x, y: x * sine(y))(Tensor(X), Tensor(X)), np.sin(X), 1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        ([2], gc.float32, ValueError, r"returned the shape \(3,\), but \(2,\) was declared"),
        ([3], gc.int32, TypeError, "returned float32, but int32 was declared"),
        (([3], [3]), (gc.float32,) * 2, ValueError, "must return 2 arrays"),
    ],
)
def test_a_result_must_be_as_declared(shape, dtype, error, message):
    with pytest.raises(error, match=f"(?s)sin of float32.3.*{message}.*test_custom.py"):
        Around(ops.Custom(np.sin, shape, dtype))(Tensor(X))


def test_a_function_over_tensors_compiles_whole_with_its_own_gradient():
    rounding = ops.Custom(lambda x: (x * 0.7).round(), bprop=lambda x, out, dout: (dout,))
    value, gradient = gc.jit(gc.value_and_grad(Around(rounding)), strict=True)(Tensor(X))
    assert value.tolist() == ((1.4 * X).round() * X).tolist()
    assert gradient.tolist() == ((1.4 * X).round() + 2 * X).tolist()


def test_an_inserted_function_changes_only_the_gradient():
    net = Around(ops.InsertGradientOf(lambda dout: dout.clip(0, 1)))
    value, gradient = gc.jit(gc.value_and_grad(net), strict=True)(Tensor(X))
    assert (value.tolist(), gradient.tolist()) == ((2 * X * X).tolist(), (2 * X + 2 * X.clip(0, 1)).tolist())


def test_an_inserted_function_that_returns_nothing_is_refused():
    with pytest.raises(TypeError, match="must return the gradient"):
        gc.grad(Around(ops.InsertGradientOf(lambda dout: None)))(Tensor(X))


def test_kernels_for_other_compilers_are_refused():
    with pytest.raises(ValueError, match="'pyfunc', 'tensor', not 'akg'"):
        ops.Custom(np.sin, same, same, "akg")
