import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn
from graphcell.nn.wrap.cell_wrapper import _VirtualDatasetCell
from tests.nn.formulas import assert_close, normal

X, Y, START = normal(8, 3), normal(8, 2), normal(2, 3)


def linear():
    return nn.Dense(3, 2, Tensor(START), has_bias=False)


def descent(steps, rate=0.1):
    """The losses and the final weight of gradient descent on the mean squared error."""
    weight, losses = START, []
    for _ in range(steps):
        error = X @ weight.T - Y
        losses.append(np.mean(error**2))
        weight = weight - rate * 2 * error.T @ X / error.size
    return losses, weight


def assert_descends(step, net, rate=0.1):
    losses, weight = descent(3, rate)
    assert_close([float(step(Tensor(X), Tensor(Y))) for _ in losses], losses)
    assert_close(net.weight, weight)


@pytest.mark.parametrize("sens", [1.0, 4.0])
def test_a_step_returns_the_loss_from_before_its_update(sens, mode):
    net = linear()
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params()), sens)
    assert_descends(step, net, 0.1 * sens)
    assert net.weight.name == "weight" and not net.training


def test_the_functional_style_trains_alike(mode):
    net, loss_fn = linear(), nn.MSELoss()
    optimizer = nn.SGD(net.trainable_params())
    gradient_fn = gc.value_and_grad(lambda x, y: loss_fn(net(x), y), None, optimizer.parameters)

    @gc.jit
    def step(x, y):
        loss, gradients = gradient_fn(x, y)
        optimizer(gradients)
        return loss

    assert_descends(step, net)


def test_a_subclass_finds_the_attributes_it_expects(mode):
    class Halved(nn.TrainOneStepCell):
        def construct(self, *inputs):
            loss = self.network(*inputs)
            seed = gc.ops.fill(loss.dtype, loss.shape, self.sens)
            gradients = self.grad_reducer(self.grad(self.network, self.weights)(*inputs, seed))
            return gc.ops.depend(loss, self.optimizer([g / 2 for g in gradients]))

    net = linear()
    assert_descends(Halved(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params())), net, 0.05)


def test_the_forward_pass_runs_once_a_step(mode):
    net = nn.BatchNorm1d(3, momentum=0.5)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params()))
    step.set_train()(Tensor(X), Tensor(X))
    assert_close(net.moving_mean, X.mean(0) / 2)


def test_several_losses_are_summed_for_the_gradient_and_returned_apart(mode):
    net = linear()
    pair = nn.WithLossCell(net, lambda out, y: ((out - y) ** 2 / 32, ((out - y) ** 2).mean() / 2))
    first, second = nn.TrainOneStepCell(pair, nn.SGD(net.trainable_params()))(Tensor(X), Tensor(Y))
    (loss,), weight = descent(1)
    assert_close([float(first.sum()), float(second)], [loss / 2, loss / 2])
    assert_close(net.weight, weight)


def test_a_step_gives_its_gradients_on_request(mode):
    net = linear()
    with_loss = nn.WithLossCell(net, lambda out, y: {"error": ((out - y) ** 2).mean(), "note": None})
    step = nn.TrainOneStepCell(with_loss, nn.SGD([net.weight]), 2.0, return_grad=True)
    _, gradients = step(Tensor(X), Tensor(Y))
    assert_close(START - 0.1 * gradients["weight"].asnumpy(), descent(1, 0.2)[1])
    assert with_loss.backbone_network is net


def test_a_step_of_mindspores_model_zoo_scales_clips_and_skips(mode):
    class Clipping(nn.TrainOneStepWithLossScaleCell):
        def construct(self, x, y):
            loss = self.network(x, y)
            status, scale = self.start_overflow_check(loss, self.scale_sense)
            gradients = self.grad(self.network, self.weights)(x, y, self.cast(scale, gc.float32))
            gradients = self.hyper_map(lambda g: nn.ClipByNorm()(g / scale, 100.0), gradients)
            if not self.process_loss_scale(self.get_overflow_status(status, gradients)):
                self.optimizer(gradients)
            return loss

    net, manager = linear(), gc.amp.FixedLossScaleManager(8.0)
    step = Clipping(nn.WithLossCell(net, nn.MSELoss()), nn.SGD([net.weight]), manager.get_update_cell())
    step(Tensor(X), Tensor(Y * np.nan))
    assert_descends(step, net)
    assert manager.get_drop_overflow_update()


def test_lowering_a_whole_step_leaves_the_update_and_the_scale_in_float32(mode):
    net = linear()
    with_loss, scaling = nn.WithLossCell(net, nn.MSELoss()), nn.DynamicLossScaleUpdateCell(2**17, 1024, 9)
    step = nn.TrainOneStepWithLossScaleCell(with_loss, nn.SGD([net.weight], 1e-4), scaling)
    step.to_float(gc.float16)
    assert [bool(step(Tensor(X), Tensor(Y))[1]) for _ in range(2)] == [True, False]
    assert_close(net.weight, descent(1, 1e-4)[1], 1e-6)


def test_only_the_optimizers_parameters_move(mode):
    net = nn.SequentialCell(linear(), nn.Dense(2, 2))
    before = net[1].weight.asnumpy()
    nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD([net[1].weight]))(Tensor(X), Tensor(Y))
    assert_close(net[0].weight, START, 0)
    assert (net[1].weight.asnumpy() != before).all()


def test_a_step_with_a_bad_label_leaves_no_update(mode):
    net = linear()
    optimizer = nn.Adam(net.trainable_params())
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer)
    with pytest.raises(IndexError):
        step(Tensor(X), Tensor(np.arange(8)))
    assert_close(net.weight, START, 0)
    assert int(optimizer.global_step) == 0 and not optimizer.moment1[0].asnumpy().any()


def test_evaluation_gives_the_loss_the_outputs_and_the_labels(mode):
    loss, outputs, labels = nn.WithEvalCell(linear(), nn.MSELoss(), add_cast_fp32=True)(Tensor(X), Tensor(Y))
    assert_close(loss, descent(1)[0][0])
    assert_close(outputs, X @ START.T)
    assert_close(labels, Y, 0)


def test_mindspores_dataset_marker_passes_everything_through(mode):
    assert_close(_VirtualDatasetCell(nn.WithLossCell(linear(), nn.MSELoss()))(X, Y), descent(1)[0][0])


@pytest.fixture
def set_parallel():
    yield gc.set_auto_parallel_context
    gc.reset_auto_parallel_context()


@pytest.mark.filterwarnings("ignore:.*simulat")
@pytest.mark.parametrize(("mean", "rate"), [(True, 0.1), (False, 0.2)])
def test_data_parallel_ranks_sum_or_average_their_gradients(mean, rate, set_parallel, mode):
    set_parallel(parallel_mode="data_parallel", device_num=2, gradients_mean=mean)
    net = linear()
    assert_descends(nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD([net.weight])), net, rate)


def test_sharded_optimizer_state_is_refused_on_one_device(set_parallel):
    set_parallel(enable_parallel_optimizer=True)
    with pytest.raises(RuntimeError, match="stand_alone"):
        nn.Adam(linear().trainable_params())


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(TypeError, match=r"'loss_fn' must be an instance, MSELoss\(\)"):
        nn.WithLossCell(linear(), nn.MSELoss)


def test_a_step_refuses_what_could_never_train():
    net = linear()
    with pytest.raises(TypeError, match="must be an optimizer, not Dense"):
        nn.TrainOneStepCell(net, net)
    with pytest.raises(ValueError, match="'scale_sense'"):
        nn.TrainOneStepWithLossScaleCell(net, nn.SGD([net.weight]), Tensor(0.0))
