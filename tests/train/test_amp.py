import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, amp, nn, ops
from tests.nn.conftest import mode  # noqa: F401
from tests.nn.formulas import assert_close, normal

pytestmark = pytest.mark.usefixtures("mode")
X, Y = normal(8, 4), normal(8, 2)
ALMOST_ONE = 1 + 2**-12  # 1 in 16 bits


class Own(nn.Cell):
    """Uses its Parameters through bare operators."""

    def __init__(self):
        super().__init__()
        self.weight, self.calls = Parameter(np.full((4, 2), ALMOST_ONE, "f")), Parameter(4096.0)

    def construct(self, x):
        ops.assign_add(self.calls, 1)
        return ops.MatMul()(x, self.weight) * self.weight.mean()


@pytest.mark.parametrize("dtype", [gc.float16, gc.bfloat16])
def test_a_cell_computes_in_its_precision_and_its_parameters_keep_theirs(dtype):
    net, x = Own(), ops.ones((1, 4))
    assert net(x)[0, 0].item() > 4
    value, (gradient, _) = gc.value_and_grad(net.to_float(dtype), None, net.trainable_params())(x)
    assert (value.dtype, value.tolist()) == (dtype, [[4, 4]])
    assert (gradient.dtype, gradient.tolist()) == (gc.float32, [[2, 2]] * 4)
    assert (net.weight[0, 0].item(), net.calls.item()) == (ALMOST_ONE, 4098)
    assert net.add_flags(fp16=False, bf16=False)(x).dtype is gc.float32


def test_long_sums_accumulate_in_float32():
    net = nn.Dense(3000, 1, "ones").add_flags_recursive(fp16=True)
    assert net(ops.ones((1, 3000))).item() == 3000  # in float16, 2048 + 1 is 2048


def test_code_after_a_fallback_keeps_the_precision_of_each_caller():
    weight = Parameter([ALMOST_ONE])
    double = gc.jit(lambda: weight * 2)

    class Noisy(nn.Cell):
        def construct(self):
            np.random.rand()
            return double()

    gc.set_context(strict=False)
    found = [net().item() for net in (Noisy(), Noisy().to_float(gc.float16), Noisy())]
    assert found == [2 * ALMOST_ONE, 2, 2 * ALMOST_ONE]


def network():
    gc.set_seed(3)
    return nn.SequentialCell(nn.Dense(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dense(6, 2))


def trained(level, **options):
    net = network()
    optimizer = nn.SGD(net.trainable_params(), 0.1, loss_scale=options.pop("unscale", 1.0))
    step = amp.build_train_network(net, optimizer, nn.MSELoss(), level, **options)
    results = [step(Tensor(X), Tensor(Y)) for _ in range(3)]
    return results[-1], net[0].weight.asnumpy()


@pytest.fixture(scope="module")
def exact():
    return trained("O0")


@pytest.mark.parametrize(
    ("level", "options", "is_scaled"),
    [
        ("O1", {"cast_model_type": gc.bfloat16}, False),
        ("O2", {"loss_scale_manager": amp.FixedLossScaleManager(64)}, True),
        ("O3", {"loss_scale_manager": amp.FixedLossScaleManager(64, False), "unscale": 64}, False),
    ],
)
def test_each_level_follows_training_in_float32(level, options, is_scaled, exact):
    result, weight = trained(level, **options)
    loss = result[0] if is_scaled else result
    assert (loss.dtype, weight.dtype) == (gc.float32, np.float32)
    assert 0 < abs(loss.item() - exact[0].item()) < 0.02
    assert_close(weight, exact[1], 0.005)


def test_the_dynamic_scale_halves_on_overflow_and_doubles_after_a_clean_window():
    net, manager = nn.Dense(1, 1, "zeros", has_bias=False), amp.DynamicLossScaleManager(2**17, 2, 2)
    optimizer = nn.SGD(net.trainable_params(), 1.0)
    step = amp.build_train_network(net, optimizer, level="O2", loss_scale_manager=manager)
    history = []
    for _ in range(6):
        _, overflow, scale = step(ops.ones((1, 1)))
        assert scale.item() == manager.get_loss_scale()
        manager.update_loss_scale(bool(overflow))
        history.append((np.log2(scale.item()), bool(overflow), net.weight.item()))
    assert history == [(17, 1, 0), (16, 1, 0), (15, 0, -1), (15, 0, -2), (16, 1, -2), (15, 0, -3)]
    assert optimizer.global_step.item() == 3


def test_a_scaler_saves_a_gradient_that_float16_would_lose():
    net = amp.auto_mixed_precision(nn.Dense(1, 1, has_bias=False), "O2")
    scaler = amp.DynamicLossScaler(2**10, 4, 1)

    @gc.jit
    def step(x):
        scaled = gc.grad(lambda: scaler.scale(net(x) * 2**-30), None, net.trainable_params())()
        gradients = scaler.unscale(scaled)
        scaler.adjust(amp.all_finite(gradients))
        return gradients[0]

    assert step(ops.ones((1, 1))).item() == 2**-30
    assert scaler.scale_value.item() == 2**12


def test_the_value_and_the_gradients_come_from_one_forward_pass():
    net = Own()
    both = nn.ForwardValueAndGrad(net, net.trainable_params(), True, True, sens_param=True)
    value, ((of_x,), (of_weight, _)) = both(Tensor(X), Tensor(Y))
    assert_close(value, X.sum(1, keepdims=True).repeat(2, 1), 1e-3)
    assert_close(of_x, Y.sum(1, keepdims=True).repeat(4, 1), 1e-3)
    assert net.calls.item() == 4097
    assert_close(nn.WithGradCell(net, sens=Tensor(Y))(Tensor(X))[0], of_weight.asnumpy())


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: network().to_float(gc.int32), ValueError),
        (lambda: trained("O4"), ValueError),
        (lambda: trained("O2", loss_scale_manager=128), TypeError),
        (lambda: amp.FixedLossScaleManager(0.5), ValueError),
        (lambda: amp.DynamicLossScaleManager(scale_window=0), ValueError),
        (lambda: nn.TrainOneStepWithLossScaleCell(Own(), nn.SGD([Own().weight]), 2.0), TypeError),
        (lambda: nn.TrainOneStepWithLossScaleCell(Own(), nn.SGD([Own().weight]), ops.ones(2)), ValueError),
    ],
)
def test_a_bad_setting_is_refused(mistake, error):
    with pytest.raises(error):
        mistake()
