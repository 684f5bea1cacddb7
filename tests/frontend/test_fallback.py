"""What the graph cannot express runs in Python, exactly once, with compiled code around it."""

import contextlib
import logging
import math
import operator
import traceback
import warnings

import numpy as np
import pytest
import scipy.special

import graphcell as gc
from graphcell import Tensor, context, ms_function, nn, ops
from tests.frontend.oracle import agrees, f32
from tests.frontend.test_control_flow import SIGNS


def through_scipy(x):
    return (Tensor(scipy.special.expit((x * 2).asnumpy())) + 1).sum()


def with_try(x):
    try:
        y = x * 2
        assert y[0] > 0
        y = y + {"a": 1}["a" if y[0] > 9 else "b"]
    except KeyError as error:
        return y - 1, repr(error)
    except AssertionError:
        y = -y
    finally:
        print("done", x[0])
    return y


def with_finally(x):
    try:
        x = x * 2
        if x[0] > 0:
            return x + 1
        return None
    finally:
        print(x)


def with_context(x):
    with contextlib.suppress(IndexError):
        x = x + 1
        x = x + x[x[0].astype(gc.int32)]
    return x * 2


def powers(x):
    for _ in range(4):
        x = x * 2
        print("made")
        yield x


def with_generator(x):
    for value in powers(x):
        if value[0] > 3:
            break
        x = x + value
    return x


def countdown(x):
    return x * 0 if x[0] <= 0 else x + countdown(x - 7)


def with_mask(x):
    return (x[x > 0] * 2).sum() + len(x[x > 1])


def with_growing_variable(x):
    while x.sum() < 9:
        x = ops.Concat()((x, x[-1:] + 2))
    return x


def with_growing_list(x):
    kept = [v for v in x if v > 0]
    while x[0] < 2:
        x = x + 2
        kept.append(x)
    return kept


def with_chosen_length(x):
    return sum(v * 2 for v in ([x] if x[0] > 0 else [x, x]))


def with_shared_closure(x):
    def bump():
        nonlocal x
        x = x + float(np.asarray(x).sum())

    x = x * 2
    y = x + (bump() or x)
    return y, (lambda: x)()


def with_match_and_class(x):
    class Local:
        scale = 3

    match x.shape, x[0] > 0:
        case (2,), flag if flag:
            return x * Local.scale
    return x


def with_loop_jumps(x):
    for i in range(5):
        if i == 1:
            continue
        x = Tensor(x.asnumpy() + 1)
        if x[0] > 3:
            break
        if x[0] < -1:
            return "negative", x
    else:
        x = x * 100
    return x, i


def with_array_write(x, array=np.zeros(2)):  # noqa: B008
    array[:] = 3
    view = x[:1]
    print(x.tolist())
    view[0] = 4
    return x + Tensor(array, gc.float32)


FALLING_BACK = [
    with_chosen_length,
    *(
        through_scipy,
        with_finally,
        with_try,
        with_context,
        with_generator,
        countdown,
        with_mask,
        with_growing_variable,
    ),
    *(with_growing_list, with_shared_closure, with_match_and_class, with_loop_jumps, with_array_write),
]


@pytest.mark.parametrize("function", FALLING_BACK)
def test_agrees_with_python(function):
    agrees(function, *SIGNS, strict=False)


@pytest.mark.parametrize("function", FALLING_BACK)
def test_strict_refuses_and_names_the_line(function):
    with pytest.raises(gc.FallbackError, match=r"test_fallback.py:\d+"):
        ms_function(function, strict=True)(SIGNS[0])


def test_strict_in_the_context_applies_to_code_that_is_already_compiled():
    compiled = ms_function(through_scipy)
    compiled(SIGNS[0])
    context.set_context(strict=True)
    try:
        with pytest.raises(gc.FallbackError, match="asnumpy"):
            compiled(SIGNS[0])
    finally:
        context.set_context(strict=False)


def test_the_code_around_a_fallback_stays_compiled():
    compiled = ms_function(through_scipy)
    for _ in range(3):
        report = gc.explain(compiled, SIGNS[0])
    (fallback,) = report.fallbacks
    assert (fallback.file, fallback.line) == (__file__, through_scipy.__code__.co_firstlineno + 1)
    assert "expit" in fallback.source and "asnumpy" in fallback.reason
    assert (report.segments, report.compilations) == (2, 1)
    assert all(word in str(report) for word in ("Fallbacks", "Guards", "reduce_sum", "arena"))


def test_logging_and_numpy_random_run_on_every_call(caplog):
    class Noisy(nn.Cell):
        def construct(self, x):
            logging.getLogger("noisy").warning("sum %s", x.sum())
            return x + Tensor(np.random.rand(2), gc.float32) * np.random.rand()

    net, twin = nn.SequentialCell(nn.ReLU(), Noisy(), nn.ReLU()), np.random.RandomState(0)
    np.random.seed(0)
    for _ in range(5):
        report = gc.explain(net, f32([1, -2]))
        np.testing.assert_allclose(report.result.asnumpy(), [1, 0] + twin.rand(2) * twin.rand(), rtol=1e-6)
    assert caplog.messages == ["sum 1.0"] * 5
    assert len(report.fallbacks) == 2 and report.compilations <= 3


def test_writes_that_hide_in_pure_looking_calls_happen_once():
    def writing(array, items):
        np.dot(array * 1, np.eye(2) * 2, array)
        operator.iadd(items, [1])
        return array.sum()

    agrees(writing, (np.ones(2), []), (np.ones(2), []), strict=False)


def test_a_returned_closure_and_iterator_work():
    function, iterator = ms_function(lambda x: (lambda y: x * y, zip(x, "ab")))(f32([2, 3]))
    assert function(2).tolist() == [4, 6] and next(iterator) == (2, "a")


@pytest.mark.filterwarnings("ignore:.*keeps recompiling")
@pytest.mark.parametrize("function", [with_try, with_context, with_generator, countdown, with_mask])
def test_gradients_flow_through_python_that_uses_tensors(function):
    def loss(x):
        result = function(x * x.sum())
        return ((result[0] if isinstance(result, tuple) else result) ** 2).sum()

    agrees(lambda x: (gc.value_and_grad(loss)(x), gc.grad(gc.grad(loss))(x)), *SIGNS[:2], strict=False)


def test_a_gradient_that_numpy_cuts_is_a_warning_on_that_line():
    with pytest.warns(UserWarning, match=r"No gradient flows.*test_fallback.py:\d+") as caught:
        assert gc.grad(through_scipy)(f32(1)) == 0
    assert caught[0].lineno == through_scipy.__code__.co_firstlineno + 1


def test_looking_at_a_value_is_no_cut():
    def loss(x):
        print((x * 3).asnumpy())
        return x * Tensor(ops.stop_gradient(x).asnumpy())

    with warnings.catch_warnings(action="error"):
        assert gc.grad(loss)(f32(2)) == 2


def test_a_training_step_runs_its_fallback_once():
    seen = []

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight = gc.Parameter(f32([3]))

        def construct(self, x):
            y = x * self.weight
            with contextlib.nullcontext():
                seen.append(y.shape)
            return (y * self.weight).sum()

    net = Net()
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))
    assert [step(f32([1])).item() for _ in range(3)] == [9, 2.25, 0.5625]
    assert len(seen) == 3


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_traceback_shows_the_users_frames_alone(falls_back):
    class Inner(nn.Cell):
        def construct(self, x):
            return x @ x.reshape(1, 2)

    class Outer(nn.Cell):
        def construct(self, x):
            if falls_back:
                x.asnumpy()
            return Inner()(x)

    with pytest.raises(ValueError, match=r"MatMul.*\[2\].*\[1, 2\](.|\n)*test_fallback.py") as raised:
        Outer()(f32([1, 2]))
    frames = traceback.extract_tb(raised.tb)
    assert [frame.line for frame in frames] == [
        "Outer()(f32([1, 2]))",
        "return Inner()(x)",
        "return x @ x.reshape(1, 2)",
    ]


def test_a_float_that_is_logged_or_has_no_gradient_stays_in_the_graph():
    log, rate = [], f32(3)

    def loss(x):
        y = x * x * float(rate)
        log.append(y.item())
        return y

    report = gc.explain(gc.grad(loss), f32(2))
    assert (report.result.item(), report.fallbacks, log) == (12, [], [12.0])


def test_a_cut_is_a_warning_whatever_the_variable_is_called():
    def loss(x):
        logits = x * x.item()
        return logits

    with pytest.warns(UserWarning, match="No gradient flows"):
        assert gc.grad(loss)(f32(2)) == 2


def kept_by_a_test(x):
    if (value := float(x)) > 0:
        x = x * value
    return x


def kept_from_a_logarithm(x):
    return x * sum(
        [
            math.log(float(x)),
        ]
    )


@pytest.mark.parametrize("function", [kept_by_a_test, kept_from_a_logarithm])
def test_a_line_that_seems_to_test_or_log_but_keeps_the_value_is_a_cut(function):
    with pytest.warns(UserWarning, match="No gradient flows"):
        gc.grad(function)(f32(2))
