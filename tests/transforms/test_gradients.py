"""Expected values are derivatives worked out by hand."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, ParameterTuple, nn, ops
from tests.frontend.oracle import assert_same, f32, i32

pytestmark = pytest.mark.usefixtures("strict_in_both_modes")


class Product(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight, self.unused = Parameter(f32(3)), Parameter(f32([1, 1]))

    def construct(self, x, y, power=1):
        return x * y**power * self.weight


X, Y = f32([1, 2]), f32(5)


def test_grad_operation_flags():
    net = Product()
    weights, by_inputs, by_weights = (
        ParameterTuple(net.trainable_params()),
        (f32([15, 15]), f32(9)),
        (f32(15), f32([0, 0])),
    )
    assert_same(ops.GradOperation()(net)(X, Y), by_inputs[0])
    assert_same(ops.GradOperation(get_all=True)(net)(X, Y, 1), by_inputs)
    assert_same(ops.GradOperation(get_by_list=True)(net, weights)(X, Y), by_weights)
    assert_same(ops.GradOperation(True, True)(net, weights)(X, Y), (by_inputs, by_weights))
    assert_same(ops.GradOperation(sens_param=True)(net)(X, Y, f32([1, -2])), f32([15, -30]))


def test_grad_operation_inside_construct_and_nested():
    class Derivative(nn.Cell):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def construct(self, x):
            return ops.GradOperation()(self.network)(x)

    assert Derivative(Derivative(lambda x: x * x * x))(f32(2)) == 12


def test_positions_weights_and_auxiliary_outputs():
    net = Product()

    def forward(x, y):
        return net(x, y, power=2).sum(), x * 7, "note"

    (loss, extra, note), (by_y, by_weight) = gc.value_and_grad(forward, 1, net.weight, has_aux=True)(X, Y)
    assert_same((loss, extra, note, by_y, by_weight), (f32(225), f32([7, 14]), "note", f32(90), f32(75)))
    assert_same(gc.grad(forward, (1, 0), has_aux=True)(X, Y)[0], (f32(90), f32([75, 75])))
    assert_same(gc.grad(forward, None, [net.weight])(X, Y), (f32(75),))


def test_structured_arguments_outputs_and_seeds():
    def function(pair, table):
        return pair[0] * table["k"], [pair[1] * 2, None]

    found = gc.grad(function, (0, 1), sens_param=True)(
        [f32(2), f32(3)], {"k": f32(4), "n": i32(1)}, (f32(1), [f32(10)])
    )
    assert_same(found, ([f32(4), f32(20)], {"k": f32(2), "n": i32(0)}))


def test_what_is_no_tensor_inside_an_argument_has_no_gradient():
    assert_same(gc.grad(lambda pair: pair[0] * pair[1])((Y, 2.0)), (f32(2), None))


def test_seeds_are_matched_by_key_and_may_be_numbers():
    slope = gc.grad(lambda x: {"a": x, "b": (x * 10, 1.0)}, sens_param=True)
    assert slope(Y, {"b": (f32(1), 1.0), "a": 0.5}) == 10.5
    assert gc.grad(lambda x: x, sens_param=True)(Y.astype(gc.float64), 0.1).item() == 0.1


def test_an_array_among_the_inputs_has_its_place_among_the_gradients():
    found = ops.GradOperation(get_all=True)(lambda a, b: a * b)(np.float32([2]), f32([3]))
    assert_same(found, (f32([3]), f32([2])))


def test_grad_operation_skips_numbers_unless_the_context_asks_for_them():
    slopes = ops.GradOperation(get_all=True)(lambda a, b: a * b)
    assert_same(slopes(2.0, Y), (f32(2),))
    gc.set_context(grad_for_scalar=True)
    try:
        assert_same(slopes(2.0, Y), (Y, f32(2)))
    finally:
        gc.set_context(grad_for_scalar=False)


def test_weights_from_an_iterator_serve_every_call():
    net = Product()
    slopes = gc.grad(net, None, net.get_parameters())
    assert [len(slopes(X, Y)) for _ in range(2)] == [2, 2]


def test_one_tensor_in_two_roles_gets_two_gradients():
    x = f32(3)
    assert_same(gc.grad(lambda a, b: a * b * b * x, (0, 1))(x, x), (f32(27), f32(54)))


def test_writes_to_an_argument_and_to_its_alias_both_reach_the_caller():
    def function(x, alias):
        alias[0] = 5
        if x[1] > 0:
            x[1] = 6
        return x

    for second, want in ((1, [5, 6]), (-1, [5, -1])):
        x = f32([0, second])
        gc.grad(function)(x, x)
        assert x.tolist() == want


def test_integers_have_gradients_by_integers_only():
    def function(n, m, x):
        total = n * m + n
        while m > 3:
            total, m = total * 2, m - 1
        return total, n**m % 100 + ops.Mod()(m, n), (x * 9).astype(gc.int32), n.astype(gc.float32) * x

    found = ops.GradOperation(get_all=True)(function)(i32(2), i32(5), f32(1.5))
    # n: 4 (m + 1), 3 n², -(3 // n), and 1.5 cut to 1. m: 4 n, 8 ln 2 cut to 5, and 1.
    assert_same(found, (i32(24 + 12 - 1 + 1), i32(8 + 5 + 1), f32(2)))


def test_a_function_that_forgets_to_return_gives_a_warning():
    with pytest.warns(UserWarning, match="returns None"):
        assert gc.grad(lambda x: None)(Y) == 0


def test_a_forward_pass_outside_the_function_gives_a_warning():
    weight = Parameter(f32(2))
    with pytest.warns(UserWarning, match="none of the weights"):
        assert gc.grad(lambda output: output * output, None, weight)(weight * 3) == 0
    with pytest.raises(TypeError, match="Weights come third"):
        gc.grad(lambda: weight, [weight])


def test_stop_gradient_holds_at_every_order():
    first = gc.grad(lambda x: x * x * ops.stop_gradient(x))
    assert (first(f32(3)), gc.grad(first)(f32(3))) == (18, 6)


def test_a_weight_that_is_updated_in_the_forward_pass():
    weight = Parameter(f32(2))

    def function(x):
        y = x * weight * weight
        ops.Assign()(weight, f32(100))
        return y

    assert_same(gc.grad(function, 0, weight)(f32(3)), (f32(4), f32(12)))
    assert weight == 100


class Clipped(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(f32(3))

    def construct(self, x, factor):
        return x * x * self.weight * factor

    def bprop(self, x, factor, out, dout):
        return dout * x * self.weight + out * 0, None


def test_bprop_replaces_the_inputs_gradient_and_parameters_keep_theirs():
    net = Clipped()
    assert_same(gc.grad(lambda x: net(x, 2) * 5, 0, net.weight)(f32(2)), (f32(30), f32(40)))
    assert gc.grad(gc.grad(net))(f32(2), 2) == 3


def test_bprop_inside_a_loop():
    net = Clipped()

    def function(x):
        while x < 100:
            x = net(x, 1)
        return x

    assert gc.grad(function)(f32(2)) == (3 * 2) * (3 * 12)


def test_a_cell_with_a_bprop_writes_to_its_arguments():
    class Counting(Clipped):
        def construct(self, x, calls):
            ops.assign_add(calls, f32(1))
            return x

    net, calls = Counting(), Parameter(f32(0))
    assert gc.grad(lambda x: net(x, calls))(Y) == 15
    assert calls == 1


def test_a_bprop_in_a_branch_prints_once(capsys):
    def shown(dout):
        print(dout)
        return dout

    hook = ops.InsertGradientOf(shown)
    assert gc.grad(lambda x: hook(x) * 2 if x > 0 else x)(Y) == 2
    assert capsys.readouterr().out == "2.0\n"


def test_a_bprop_of_the_wrong_shape_is_refused():
    class Wrong(nn.Cell):
        def construct(self, x):
            return x * 2

        def bprop(self, x, out, dout):
            return (ops.Concat()((dout, dout)),)

    with pytest.raises(ValueError, match=r"bprop is float32\[4\].*float32\[2\]"):
        gc.grad(Wrong())(X)


def test_a_compiled_function_under_an_eager_gradient():
    compiled = gc.jit(lambda x: (x * x).sum())
    np.testing.assert_allclose(gc.grad(lambda x: compiled(x * 3) * 2)(X).asnumpy(), [36, 72])


def test_gradient_functions_that_are_made_anew_share_their_code():
    net = Product()
    assert [gc.explain(gc.grad(net), X, Y).compilations for _ in range(3)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: gc.grad(3), TypeError),
        (lambda: gc.grad(abs, None), ValueError),
        (lambda: gc.grad(abs, (0, 0)), ValueError),
        (lambda: gc.grad(abs, 0.5), TypeError),
        (lambda: gc.grad(abs, 1)(X), ValueError),
        (lambda: gc.grad(abs)("text"), TypeError),
        (lambda: gc.grad(abs, has_aux=True)(X), ValueError),
        (lambda: gc.grad(abs, has_aux=1), TypeError),
        (lambda: gc.grad(abs, None, Product()), TypeError),
        (lambda: gc.grad(lambda x: "text")(X), TypeError),
        (lambda: gc.grad(lambda x: {"a": x}, sens_param=True)(X, {"b": X}), ValueError),
        (lambda: ops.GradOperation(get_all=1), TypeError),
        (lambda: ops.HyperMap()(abs), TypeError),
    ],
)
def test_bad_arguments_are_refused(make, error):
    with pytest.raises(error):
        make()
