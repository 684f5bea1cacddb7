"""Expected values are derivatives worked out by hand, or finite differences."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, context, nn
from graphcell.nn.jacobians import Jvp, Vjp
from graphcell.transforms.jacobians import jvp, vjp, vjp_at
from tests.frontend.oracle import assert_same, f32

pytestmark = pytest.mark.usefixtures("strict_in_both_modes")


def pair(x, y):
    return x * y, x * x * x


X, Y, ONES = f32([1, 2]), f32([3, 5]), f32([1, 1])
OUTPUT = f32([3, 10]), f32([1, 8])


def test_products_are_structured_like_outputs_and_inputs():
    assert_same(jvp(pair, (X, Y), (ONES, X)), (OUTPUT, (f32([4, 9]), f32([3, 12]))))
    assert_same(vjp_at(pair, (X, Y), (ONES, X)), (OUTPUT, (f32([6, 29]), X)))
    assert_same(vjp_at(lambda x: x * x, X, Y), (f32([1, 4]), f32([6, 20])))
    assert_same(jvp(pair, (X, Y), (ONES, X), has_aux=True), (OUTPUT[0], f32([4, 9]), OUTPUT[1]))
    assert_same(Jvp(pair)(X, Y, (ONES, X)), jvp(pair, (X, Y), (ONES, X)))
    assert_same(Vjp(pair)(X, Y, (ONES, X)), vjp_at(pair, (X, Y), (ONES, X)))


def test_an_integer_output_does_not_change():
    assert_same(jvp(lambda x: (x.argmax(), x * 2), X, Y)[1], (X.argmax() * 0, Y * 2))


class Counting(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = Parameter(f32([2, 3])), Parameter(f32(0), requires_grad=False)

    def construct(self, x):
        self.calls += 1
        return x * x * self.weight


@pytest.mark.parametrize("wrap", [lambda f: f, gc.jit], ids=["python", "compiled"])
def test_a_pullback_uses_the_one_forward_pass_even_after_a_weight_changes(wrap):
    net = Counting()

    def twice(x):
        output, pullback = vjp(net, x, weights=net.weight)
        net.weight *= 0
        return output, pullback(ONES), pullback(Y)

    expected = f32([2, 12]), ((f32([4, 12]),), f32([1, 4])), ((f32([12, 60]),), f32([3, 20]))
    assert_same(wrap(twice)(X), expected)
    assert net.calls == 1


def test_a_pullback_that_compiled_code_returns_still_works():
    context.set_context(strict=False)
    _, pullback = gc.jit(lambda x: vjp(lambda x: x * x, x))(X)
    assert_same(pullback(Y), (f32([6, 20]),))


def test_a_pullback_is_called_in_branches_and_loops():
    @gc.jit
    def iterated(x, v):
        _, pullback = vjp(lambda x: x * x, x)
        while v.sum() < 50:
            (v,) = pullback(v) if v[0] > 0 else (v,)
        return v

    assert_same(iterated(X, ONES), f32([8, 64]))


def winding(x):
    while (x * x).sum() < 30:
        x = x * 1.5 + gc.ops.sin(x[::-1]) if x.sum() > 2 else x * gc.ops.exp(x * 0.5)
    return (x * x[::-1]).sum()


def test_products_compose_through_branches_and_loops():
    x, v, step = Tensor(np.array([0.7, 0.9])), Tensor(np.array([0.3, -0.2])), 1e-6
    gradient = gc.grad(winding)

    def along(x):
        return jvp(winding, x, v)[1]

    change = (gradient(x + v * step) - gradient(x - v * step)).asnumpy() / (2 * step)
    np.testing.assert_allclose(along(x).asnumpy(), (gradient(x) * v).sum().asnumpy(), rtol=1e-10)
    for product in jvp(gradient, x, v)[1], vjp_at(gradient, x, v)[1], gc.grad(along)(x):
        np.testing.assert_allclose(product.asnumpy(), change, rtol=1e-6)
    np.testing.assert_allclose(jvp(along, x, v)[1].asnumpy(), change @ v.asnumpy(), rtol=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"each input, of the shapes \[\(2,\), \(2,\)\]"):
        jvp(pair, (X, Y), ONES)
    with pytest.raises(ValueError, match=r"each output.*but it has \[\(\)\]"):
        vjp_at(lambda x: x * 2, X, f32(1))
    with pytest.raises(TypeError, match="input 1 is 2"):
        vjp(pair, X, 2)
    with pytest.raises(TypeError, match="not of int"):
        jvp(3, X, X)
