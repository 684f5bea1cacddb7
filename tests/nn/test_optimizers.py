import copy
import math

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops
from tests.nn.formulas import assert_close, normal


def momentum(w, g, t, s, nesterov=False):
    s["a"] = 0.9 * s.get("a", 0) + g
    return 0.1 * (g + 0.9 * s["a"] if nesterov else s["a"])


def damped(w, g, t, s):
    s["a"] = g if t == 1 else 0.9 * s["a"] + 0.75 * g
    return 0.1 * s["a"]


def averages(g, s):
    s["m"], s["v"] = 0.9 * s.get("m", 0) + 0.1 * g, 0.999 * s.get("v", 0) + 0.001 * g * g
    return s["m"], s["v"]


def adam(w, g, t, s, nesterov=False):
    m, v = averages(g, s)
    m = 0.9 * m + 0.1 * g if nesterov else m
    return 0.1 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 0.01)


def adam_weight_decay(w, g, t, s):
    m, v = averages(g, s)
    return 0.1 * (m / (np.sqrt(v) + 1e-6) + 0.2 * w)


def lamb(w, g, t, s):
    m, v = averages(g, s)
    u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.2 * w
    return 0.1 * min(np.linalg.norm(w) / np.linalg.norm(u), 10) * u


def rmsprop(w, g, t, s):
    s["s"] = 0.9 * s.get("s", 1) + 0.1 * g * g
    s["a"] = 0.5 * s.get("a", 0) + 0.1 * g / np.sqrt(s["s"] + 0.01)
    return s["a"]


def adagrad(w, g, t, s):
    s["s"] = s.get("s", 0.1) + g * g
    return 0.1 * g / np.sqrt(s["s"])


def centered_rmsprop(w, g, t, s):
    s["s"], s["g"] = 0.9 * s.get("s", 1) + 0.1 * g * g, 0.9 * s.get("g", 0) + 0.1 * g
    return 0.1 * g / np.sqrt(s["s"] - s["g"] ** 2)


def adamw(w, g, t, s):
    m, v = averages(g, s)
    return 0.1 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 0.1) + 0.01 * w)


def shrunk(x, amount):
    return x - np.clip(x, -amount, amount)


def proximal(w, g, t, s):
    s["s"] = s.get("s", 0.1) + g * g
    rate = 0.1 / np.sqrt(s["s"])
    return w - shrunk(w - rate * g, rate * 2) / (1 + rate * 0.5)


def ftrl(w, g, t, s):
    before, s["s"] = s.get("s", 0.1), s.get("s", 0.1) + g * g
    s["z"] = s.get("z", 0) + g - (s["s"] ** 0.5 - before**0.5) / 0.1 * w
    return w + shrunk(s["z"], 2) / (s["s"] ** 0.5 / 0.1 + 2 * 0.5)


def lars(w, g, t, s):
    trust = 0.05 * np.linalg.norm(w) / (np.linalg.norm(g / 2) + 0.2 * np.linalg.norm(w) + 1e-5)
    return momentum(w, min(trust / 0.1, 1) * (g / 2 + 0.2 * w), t, s)


RULES = {
    "ProximalAdagrad": (lambda p: nn.ProximalAdagrad(p, 0.1, 0.1, 2.0, 0.5), proximal),
    "FTRL": (lambda p: nn.FTRL(p, 0.1, 0.1, l1=2.0, l2=0.5), ftrl),
    "LARS": (lambda p: nn.LARS(nn.Momentum(p, 0.1, 0.9, 0.2, 2.0), coefficient=0.05, use_clip=True), lars),
    "SGD, centralised": (
        lambda p: nn.SGD([{"params": p, "grad_centralization": True}]),
        lambda w, g, t, s: 0.1 * (g - g.mean(1, keepdims=True) if g.ndim else g),
    ),
    "AdamW": (lambda p: nn.AdamW(p, 0.1, eps=0.1), adamw),
    "RMSProp, centered": (lambda p: nn.RMSProp(p, centered=True), centered_rmsprop),
    "Adagrad, fixed": (lambda p: nn.Adagrad(p, 4.0, 0.1, False), lambda w, g, t, s: 0.05 * g),
    "SGD": (nn.SGD, lambda w, g, t, s: 0.1 * g),
    "SGD, damped": (lambda p: nn.SGD(p, momentum=0.9, dampening=0.25), damped),
    "SGD, Nesterov": (lambda p: nn.SGD(p, momentum=0.9, nesterov=True), lambda *a: momentum(*a, True)),
    "Momentum": (lambda p: nn.Momentum(p, 0.1, 0.9), momentum),
    "Momentum, Nesterov": (
        lambda p: nn.Momentum(p, 0.1, 0.9, use_nesterov=True),
        lambda *a: momentum(*a, True),
    ),
    "Momentum, scaled": (
        lambda p: nn.Momentum(p, 0.1, 0.9, weight_decay=0.2, loss_scale=8.0),
        lambda w, g, t, s: momentum(w, g / 8 + 0.2 * w, t, s),
    ),
    "Adam": (
        lambda p: nn.Adam(p, 0.1, eps=0.01, weight_decay=0.2),
        lambda w, g, t, s: adam(w, g + 0.2 * w, t, s),
    ),
    "Adam, Nesterov": (lambda p: nn.Adam(p, 0.1, eps=0.01, use_nesterov=True), lambda *a: adam(*a, True)),
    "AdamWeightDecay": (lambda p: nn.AdamWeightDecay(p, 0.1, weight_decay=0.2), adam_weight_decay),
    "Lamb": (lambda p: nn.Lamb(p, 0.1, weight_decay=0.2), lamb),
    "RMSProp": (lambda p: nn.RMSProp(p, momentum=0.5, epsilon=0.01), rmsprop),
    "Adagrad": (lambda p: nn.Adagrad(p, learning_rate=0.1), adagrad),
}


@pytest.mark.parametrize("name", RULES)
def test_five_steps_follow_the_formula(name, mode):
    make, rule = RULES[name]
    expected, states = [normal(2, 3).astype(float), normal().astype(float)], [{}, {}]
    weights = [Parameter(Tensor(w, gc.float32), name=f"w{i}") for i, w in enumerate(expected)]
    optimizer = make(weights)
    for t in range(1, 6):
        gradients = [normal(*w.shape, seed=t) for w in expected]
        optimizer(tuple(map(Tensor, gradients)))
        expected = [w - rule(w, g, t, s) for w, g, s in zip(expected, gradients, states)]
    for weight, value in zip(weights, expected):
        assert_close(weight, value, 1e-4)
    assert_close(optimizer.global_step, [5])


def ones(*names):
    return [Parameter(Tensor(1.0), name=name) for name in names]


def moves(optimizer, gradient=1.0):
    """How far one step lowers each Parameter."""
    before = [float(p) for p in optimizer.parameters]
    optimizer(tuple(Tensor(gradient) for _ in before))
    return [old - float(p) for old, p in zip(before, optimizer.parameters)]


def test_weight_decay_skips_norms_except_in_groups_and_in_sgd(mode):
    def decayed(optimizer):
        return [move > 0 for move in moves(optimizer, 0.0)]

    names = "fc.weight", "bn.gamma", "bn.beta"
    assert decayed(nn.Momentum(ones(*names), 0.1, 0.9, 0.5)) == [True, False, False]
    assert decayed(nn.Momentum([{"params": ones(*names)}], 0.1, 0.9, 0.5)) == [True, True, True]
    assert decayed(nn.SGD(ones(*names), weight_decay=0.5)) == [True, True, True]


def test_a_frozen_parameter_stays_where_it_is_until_it_thaws(mode):
    optimizer = nn.Momentum(ones("a", "b"), 0.5, 0.5)
    moves(optimizer)
    optimizer.parameters[0].requires_grad = False
    assert_close(moves(optimizer), [0, 0.75])
    optimizer.parameters[0].requires_grad = True
    assert_close(moves(optimizer), [0.75, 0.875])


def test_lars_leaves_a_bias_its_plain_gradient():
    optimizer = nn.LARS(nn.SGD(ones("weight", "bias"), 0.5, weight_decay=1.0), 0.0, 0.25)
    assert_close(moves(optimizer), [0.125, 0.5])
    assert float(optimizer.get_lr()) == 0.5 and int(optimizer.global_step) == 1


def test_weight_decay_can_be_set_between_steps(mode):
    optimizer = nn.SGD(ones("w"), 0.5)
    assert_close(moves(optimizer, 0.0), [0])
    optimizer.weight_decay = 0.5
    assert_close(moves(optimizer, 0.0), [0.25])
    groups = [{"params": ones("a", "b"), "weight_decay": 0.1}, {"params": ones("c")}]
    assert (optimizer.get_weight_decay(), nn.SGD(groups).get_weight_decay()) == (0.5, (0.1, 0.1, 0))


def test_groups_have_their_own_rates_and_decay_in_the_order_asked_for(mode):
    a, b, c = ones("a", "b", "c")
    groups = [
        {"params": [c], "lr": [0.5, 0.25]},
        {"params": [b], "weight_decay": 2.0},
        {"params": [a]},
        {"order_params": [a, b, c]},
    ]
    optimizer = nn.SGD(groups, 0.1)
    assert [p.name for p in optimizer.parameters] == ["a", "b", "c"]
    assert_close(moves(optimizer), [0.1, 0.3, 0.5])
    assert_close([float(rate) for rate in optimizer.get_lr()], [0.1, 0.1, 0.25])


SCHEDULES = {
    "list": (lambda: [0.3, 0.2, 0.1], [0.3, 0.2, 0.1, 0.1, 0.1]),
    "Tensor": (lambda: Tensor([0.3, 0.2]), [0.3, 0.2, 0.2]),
    "scalar Tensor": (lambda: Tensor(0.3), [0.3, 0.3]),
    "warm-up": (lambda: nn.WarmUpLR(0.4, 2), [0, 0.2, 0.4, 0.4]),
    "cosine": (lambda: nn.CosineDecayLR(0.1, 0.5, 3), [0.5, 0.4, 0.2, 0.1, 0.1]),
    "polynomial": (lambda: nn.PolynomialDecayLR(0.5, 0.1, 2, 2.0), [0.5, 0.2, 0.1, 0.1]),
    "exponential": (lambda: nn.ExponentialDecayLR(0.8, 0.25, 2), [0.8, 0.4, 0.2, 0.1]),
    "stairs": (lambda: nn.ExponentialDecayLR(0.8, 0.25, 2, True), [0.8, 0.8, 0.2, 0.2]),
    "natural": (lambda: nn.NaturalExpDecayLR(0.8, math.log(2), 2), [0.8, 0.4, 0.2]),
    "inverse": (lambda: nn.InverseDecayLR(0.6, 2.0, 2, True), [0.6, 0.6, 0.2, 0.2, 0.12]),
    "restarts": (lambda: nn.PolynomialDecayLR(0.5, 0.1, 2, 1.0, True), [0.5, 0.3, 0.1, 0.2, 0.1]),
    "piecewise": (lambda: nn.piecewise_constant_lr([1, 3], [0.5, 0.1]), [0.5, 0.1, 0.1]),
    "cosine list": (lambda: nn.cosine_decay_lr(0.1, 0.5, 7, 2, 2), [0.5, 0.5, 0.3, 0.3, 0.1, 0.1, 0.1]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_gives_each_step_its_rate(name, mode):
    make, expected = SCHEDULES[name]
    optimizer = nn.SGD(ones("w"), make())
    for rate in expected:
        assert_close(optimizer.get_lr(), rate)
        assert_close(moves(optimizer), [rate])


def test_a_schedule_takes_a_plain_step():
    schedules = nn.PolynomialDecayLR(0.5, 0.1, 2, 1.0, True), nn.ExponentialDecayLR(0.8, 0.5, 3)
    assert_close([float(schedule(3)) for schedule in schedules], [0.2, 0.4])


def test_lists_of_rates_follow_their_formulas():
    assert_close(nn.exponential_decay_lr(0.8, 0.25, 6, 2, 2), [0.8, 0.8, 0.4, 0.4, 0.2, 0.2])
    assert_close(nn.natural_exp_decay_lr(0.8, math.log(2), 4, 1, 2, True), [0.8, 0.8, 0.2, 0.2])
    assert_close(nn.inverse_decay_lr(0.6, 2.0, 3, 1, 2), [0.6, 0.3, 0.2])
    assert_close(nn.polynomial_decay_lr(0.5, 0.1, 4, 1, 2, 2.0), [0.5, 0.2, 0.1, 0.1])
    assert_close(nn.polynomial_decay_lr(0.5, 0.1, 5, 1, 2, 1.0, True), [0.5, 0.3, 0.1, 0.2, 0.1])
    assert_close(nn.warmup_lr(0.4, 7, 2, 2), [0, 0, 0.2, 0.2, 0.4, 0.4, 0.4])


def test_adagrad_from_zero_leaves_a_weight_without_gradient_alone():
    assert moves(nn.Adagrad(ones("w"), accum=0.0), 0.0) == [0]


def test_settings_read_back_exactly_as_given():
    weights = nn.Dense(2, 2).trainable_params()
    optimizer = nn.SGD(weights, 1e-4, momentum=0.9, weight_decay=2e-4)
    given = {"lr": 1e-4, "momentum": 0.9, "weight_decay": 2e-4, "dampening": 0.0, "nesterov": False}
    (group,) = optimizer.param_groups
    assert optimizer.defaults == given == {key: group[key] for key in group if key != "params"}
    assert list(map(id, group["params"])) == list(map(id, weights))


def test_a_change_to_a_group_takes_effect(mode):
    optimizer = nn.SGD(ones("w"), 0.5)
    (group,) = optimizer.param_groups
    assert_close(moves(optimizer), [0.5])
    group["lr"] *= 0.5
    assert_close(moves(optimizer), [0.25])
    ops.assign(optimizer.learning_rate, Tensor(0.125))
    assert_close(moves(optimizer), [group["lr"]])
    assert group["lr"] == 0.125 and optimizer.defaults["lr"] == 0.5
    group.update(lr=nn.WarmUpLR(1.0, 6), weight_decay=8.0)
    assert_close(moves(optimizer), [0.5 * (1 + 8 * 0.125)])
    with pytest.raises(ValueError, match="'momentum'"):
        group["momentum"] = 0.5


def test_the_rate_can_be_set_for_all_groups_or_follow_a_parameter(mode):
    optimizer, rate = nn.SGD([{"params": ones("a")}, {"params": ones("b")}]), Parameter(Tensor(0.25))
    optimizer.learning_rate = 0.5
    assert_close(moves(optimizer), [0.5, 0.5])
    assert not optimizer.is_group_lr and not optimizer.dynamic_lr
    optimizer.param_groups[1]["lr"] = rate
    assert_close(moves(optimizer), [0.5, 0.25])
    rate.set_data(0.125)
    assert_close(moves(optimizer), [0.5, 0.125])
    assert optimizer.is_group_lr and optimizer.dynamic_lr
    assert_close(optimizer.learning_rate[1](optimizer.global_step), 0.125)


def test_lamb_moves_a_weight_of_zero_and_bounds_its_ratio(mode):
    weights = [Parameter(Tensor(0.0), name="zero"), Parameter(Tensor(50.0), name="large")]
    assert_close(moves(nn.Lamb(weights, 0.5)), [0.5, 5.0], 1e-4)


def test_state_is_named_after_its_parameter():
    def names(optimizer):
        return set(optimizer.parameters_dict()) - {"w", "global_step", "learning_rate"}

    assert names(nn.Momentum(ones("w"), 0.1, 0.9)) == {"moments.w", "momentum"}
    assert names(nn.SGD(ones("w"))) == {"accum.w", "stat.w"}
    assert names(nn.Adam(ones("w"))) == {"moment1.w", "moment2.w", "beta1_power", "beta2_power"}
    assert names(nn.AdamWeightDecay(ones("w"))) == {"adam_m.w", "adam_v.w"}


def test_a_copy_trains_its_own_parameters(mode):
    optimizer = nn.Momentum(ones("w"), 0.5, 0.5)
    moves(optimizer)
    twin = copy.deepcopy(optimizer)
    twin.param_groups[0]["lr"] = 1.0
    assert_close(moves(twin) + moves(optimizer), [1.5, 0.75])


def test_small_gradients_of_half_precision_weights_do_not_underflow(mode):
    weight = Parameter(Tensor([1.0, 1.0], gc.float16), name="w")
    nn.Adam([weight], 0.25)((Tensor([1e-3, 0.0], gc.float16),))
    assert_close(weight, [0.75, 1.0], 1e-3)


def test_a_users_optimizer_is_written_as_in_mindspore(mode):
    class Plain(nn.Optimizer):
        def __init__(self, params):
            super().__init__([0.5, 0.25], params, weight_decay=1.0, loss_scale=4.0)

        def construct(self, gradients):
            rate = self.get_lr()
            for weight, gradient in zip(self.parameters, self.scale_grad(self.decay_weight(gradients))):
                ops.assign(weight, weight - rate * gradient)

    optimizer = Plain(ones("w"))
    assert_close(moves(optimizer, 2.0) + moves(optimizer, 2.0), [0.5 * 1.5, 0.25 * 0.75])


@pytest.mark.parametrize("mode", [gc.PYNATIVE_MODE], indirect=True)
def test_an_eager_step_that_is_interrupted_changes_nothing(mode):
    class Interrupted(nn.Adam):
        def _change(self, index, *rest):
            if index == 1:
                raise KeyboardInterrupt
            return super()._change(index, *rest)

    optimizer = Interrupted(ones("a", "b"))
    before = [p.tolist() for p in optimizer.get_parameters()]
    with pytest.raises(KeyboardInterrupt):
        optimizer((Tensor(1.0), Tensor(1.0)))
    assert [p.tolist() for p in optimizer.get_parameters()] == before


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_users_optimizer_that_fails_half_way_changes_nothing(falls_back, mode):
    class Checking(nn.Optimizer):
        def construct(self, gradients):
            rate = self.get_lr()
            for weight, gradient in zip(self.parameters, gradients):
                ops.assign(weight, weight - rate * gradient)
                assert (gradient.asnumpy() if falls_back else gradient) < 10

    gc.set_context(strict=not falls_back)
    optimizer = Checking(0.5, ones("a", "b"))
    moves(optimizer)
    with pytest.raises(AssertionError):
        optimizer((Tensor(1.0), Tensor(20.0)))
    assert [float(p) for p in (*optimizer.parameters, optimizer.global_step)] == [0.5, 0.5, 1]


def test_wrong_gradients_change_nothing(mode):
    optimizer = nn.SGD(ones("a", "b"))
    with pytest.raises(ValueError, match="2 gradients, got 1"):
        optimizer((Tensor(1.0),))
    with pytest.raises(ValueError, match=r"\(\) for 'b', got \(2,\)"):
        optimizer((Tensor(1.0), Tensor([1.0, 2.0])))
    with pytest.raises(TypeError, match="gradient of 'b', not NoneType"):
        optimizer((Tensor(1.0), None))
    assert [float(p) for p in (*optimizer.parameters, optimizer.global_step)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.SGD([]), ValueError, "no Parameters"),
        (lambda: nn.SGD(nn.Dense(1, 1)), TypeError, "trainable_params"),
        (lambda: nn.SGD([Tensor(1.0)]), TypeError, "must be Parameters"),
        (lambda: nn.SGD(ones("w") * 2), ValueError, "'w' twice"),
        (lambda: nn.SGD([Parameter(Tensor(1), name="n")]), TypeError, "int64"),
        (lambda: nn.SGD(ones("w"), -0.1), ValueError, "'learning_rate'"),
        (lambda: nn.SGD(ones("w"), "0.1"), TypeError, "'learning_rate'"),
        (lambda: nn.SGD(ones("w"), [0.1, math.nan]), ValueError, "nan"),
        (lambda: nn.SGD(ones("w"), []), ValueError, "empty"),
        (lambda: nn.SGD(ones("w"), nesterov=True), ValueError, "needs momentum"),
        (lambda: nn.SGD([{"params": ones("w"), "rate": 1}]), KeyError, "'rate'"),
        (lambda: nn.SGD([{"params": ones("w")}, {"order_params": ones("w")}]), ValueError, "order_params"),
        (lambda: nn.Adam(ones("w"), beta2=1.0), ValueError, r"Adam: 'beta2' must be in \[0, 1\)"),
        (lambda: nn.Adam(ones("w"), weight_decay=-1), ValueError, "'weight_decay'"),
        (lambda: nn.Momentum(ones("w"), 0.1, 0.9, loss_scale=0), ValueError, "'loss_scale'"),
        (lambda: nn.CosineDecayLR(0.5, 0.1, 3), ValueError, "'max_lr'"),
        (lambda: nn.piecewise_constant_lr([3, 2], [0.1, 0.2]), ValueError, "'milestone'"),
    ],
)
def test_a_bad_argument_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
