"""Real processes end with the weights that one process gets."""

import functools
import os
import tempfile

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn, ops
from graphcell.ir.primitives.messages import connected
from graphcell.parallel import current_job, launch, local_slice, plan
from graphcell.parallel._cost_model_context import reset_cost_model_context, set_cost_model_context
from graphcell.parallel.slices import is_sliced, whole_array
from tests.parallel.networks import MLP, TransformerBlock, floats, integers, training_step

BATCH = 8
X, TOKENS, LABELS = floats(BATCH, 16), floats(BATCH, 4, 16), integers(BATCH, below=8)


def share(tensor):
    job = current_job()
    return gc.Tensor(np.split(tensor.asnumpy(), job.size)[job.rank])


def fresh(make=MLP):
    """Only rank 0 starts from the weights of the single process."""
    gc.set_seed(current_job().rank)
    net = make()
    net.trainable_params()[0].init_data()  # the others are still to be filled
    return net


def momentum(weights):
    return nn.Momentum(weights, 0.1, 0.9)


def use(**settings):
    context.reset_auto_parallel_context()
    if current_job().size > 1:
        context.set_auto_parallel_context(**settings)


def train(net, step, *inputs):
    job, losses = current_job(), [float(step(*inputs)) for _ in range(2)]
    sent, exchanges = job.bytes_sent, connected().exchanges if job.size > 1 else 0
    losses.append(float(step(*inputs)))
    return {
        "bytes": job.bytes_sent - sent,
        "exchanges": connected().exchanges - exchanges if job.size > 1 else 0,
        "losses": losses,
        "weights": [whole_array(weight).copy() for weight in net.trainable_params()],
        "held": {each.name: local_slice(each).size / each.size for each in step.get_parameters()},
    }


def predicted(step, inputs, **options):
    return plan(step, *inputs, devices=current_job().size, **options).bytes_moved


def data_parallel(mode=context.GRAPH_MODE):
    use(parallel_mode="data_parallel", gradients_mean=True)
    context.set_context(mode=mode)
    net = fresh()
    found = train(net, training_step(net, momentum), share(X), share(LABELS))
    context.set_context(mode=context.GRAPH_MODE)
    return found


def eager_data_parallel():
    """One rank is eager, and the others are compiled."""
    return data_parallel(context.PYNATIVE_MODE if current_job().rank == 1 else context.GRAPH_MODE)


def wrapped():
    use()
    net = nn.DataParallel(fresh())
    return train(net, training_step(net, momentum), share(X), share(LABELS))


class OwnStep(nn.Cell):
    def __init__(self, net):
        super().__init__()
        self.loss = nn.WithLossCell(net, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
        self.optimizer = momentum(net.trainable_params())
        self.reducer = nn.DistributedGradReducer(self.optimizer.parameters, mean=True)

    def construct(self, x, labels):
        loss, gradients = gc.value_and_grad(self.loss, None, self.optimizer.parameters)(x, labels)
        self.optimizer(self.reducer(gradients))
        return loss


def own_reducer():
    use(parallel_mode="data_parallel")
    net = fresh()
    return train(net, OwnStep(net), share(X), share(LABELS))


def tensor_parallel():
    use(parallel_mode="semi_auto_parallel")
    net, size = fresh(TransformerBlock), current_job().size
    model = min(size, 2)
    step = training_step(net.shard_megatron(size // model, model), momentum).set_auto_parallel()
    expected = predicted(step, (TOKENS, LABELS), mode="semi_auto_parallel", dataset_strategy="data_parallel")
    return train(net, step, share(TOKENS), share(LABELS)) | {"predicted": expected}


def sharded_optimizer():
    threshold = {"parallel_optimizer_threshold": 0}
    use(
        parallel_mode="semi_auto_parallel",
        enable_parallel_optimizer=True,
        parallel_optimizer_config=threshold,
    )
    net = fresh()
    step = training_step(net, functools.partial(nn.Adam, learning_rate=0.01, eps=1e-3)).set_auto_parallel()
    options = {"mode": "semi_auto_parallel", "dataset_strategy": "data_parallel"} | threshold
    expected = predicted(step, (X, LABELS), enable_parallel_optimizer=True, **options)
    found = train(net, step, share(X), share(LABELS)) | {"predicted": expected}

    with tempfile.TemporaryDirectory() as own:
        path = f"{current_job().broadcast(own)}/step.safetensors"
        gc.save_checkpoint(step, path)
        found["saved"] = {name: each.asnumpy() for name, each in gc.load_checkpoint(path).items()}
        current_job().barrier()
    found["stays sliced"] = is_sliced(net.first.weight)
    bad = LABELS.asnumpy().copy()
    bad[-1] = 99  # in the last rank's share
    with pytest.raises((IndexError, ValueError)):
        step(share(X), share(gc.Tensor(bad)))
    found["unsharded call"] = net(X).asnumpy()
    net.first.weight.set_data(floats(32, 16))
    found["after loading"] = float(step(share(X), share(LABELS))), net.second.weight.asnumpy()
    return found


def auto():
    """With too little memory for whole weights."""
    use(parallel_mode="auto_parallel", full_batch=True)
    net, size = fresh(lambda: MLP(hidden=256)), current_job().size
    step = training_step(net, momentum).set_auto_parallel()
    limit = 0.75 * plan(step, X, LABELS, devices=1).peak_memory if size > 1 else 2.0**30
    set_cost_model_context(device_memory_capacity=limit)
    expected = predicted(step, (X, LABELS), memory_limit=limit, dataset_strategy="full_batch")
    found = train(net, step, X, LABELS) | {"predicted": expected}
    reset_cost_model_context()
    return found


class WithFallback(MLP):
    def construct(self, x):
        hidden = self.relu(self.first(x))
        assert np.isfinite(os.getpid() * x.asnumpy()).all()
        return self.second(hidden)


def sharded_with_fallback():
    use(parallel_mode="semi_auto_parallel")
    net = fresh(WithFallback).shard_megatron(1, current_job().size)
    return train(net, training_step(net, momentum).set_auto_parallel(), share(X), share(LABELS))


class Twice(ops.PrimitiveWithInfer):
    def infer_shape(self, x):
        return x

    def infer_dtype(self, x):
        return x

    def __call__(self, x):
        return gc.Tensor(x.asnumpy() * 2)


class Accumulate(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function, self.total = function, gc.Tensor(np.zeros(X.shape, np.float32))

    def construct(self, x):
        self.total[:] = self.total + self.function(x)
        return self.total * 1


def accumulated():
    """Through a native operator and a Python kernel, into a tensor whose memory NumPy shares."""
    use(parallel_mode="semi_auto_parallel")
    found = []
    for operator in (ops.Neg(), Twice()):
        net = Accumulate(operator.shard(((2, 1),))).set_auto_parallel()
        view = net.total.asnumpy()
        net(share(X).asnumpy())
        found.append((net(share(X)).asnumpy(), view))
    return found


def on_gpu():
    os.environ["GRAPHCELL_CUDA_EMULATOR"] = "1"
    context.set_context(device_target="GPU")
    assert gc.Tensor(1.0).place == gc.CUDAPlace(0)
    return data_parallel()


def sharded_on_gpu():
    """It follows `on_gpu`."""
    use(parallel_mode="semi_auto_parallel")
    net = fresh().shard_megatron(1, current_job().size)
    return train(net, training_step(net, momentum).set_auto_parallel(), share(X), share(LABELS))


PLANNED = [tensor_parallel, sharded_optimizer, auto]
RUNS = {
    2: [data_parallel, eager_data_parallel, wrapped, own_reducer, *PLANNED, sharded_with_fallback],
    4: [data_parallel, *PLANNED],
}
RUNS[2] += [on_gpu, sharded_on_gpu]


@functools.cache
def launched(size):
    runs = [accumulated] * (size == 2) + RUNS[size]
    return launch(lambda: {run.__name__: run() for run in runs}, size)


def results(run, size):
    return [found[run.__name__] for found in launched(size)]


@functools.cache
def alone(run):
    return (data_parallel if run in (on_gpu, sharded_on_gpu) else run)()


@pytest.mark.parametrize(("size", "run"), [(size, run) for size in RUNS for run in RUNS[size]])
def test_the_ranks_end_with_the_weights_of_a_single_process(size, run):
    first, *others = ranks = results(run, size)
    for found, expected in zip(first["weights"], alone(run)["weights"], strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-6)
    np.testing.assert_allclose(
        np.mean([each["losses"] for each in ranks], 0), alone(run)["losses"], rtol=1e-5
    )
    for other in others:
        for found, expected in zip(other["weights"], first["weights"]):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * (run is eager_data_parallel))


@pytest.mark.parametrize("size", RUNS)
@pytest.mark.parametrize("run", PLANNED)
def test_the_bytes_that_a_plan_predicts_are_those_that_are_sent(size, run):
    ranks = results(run, size)
    assert round(np.mean([each["bytes"] for each in ranks])) == ranks[0]["predicted"] > 0


@pytest.mark.parametrize(("size", "rounds"), [(2, 1), (4, 2)])
def test_small_gradients_share_one_all_reduce(size, rounds):
    assert {each["exchanges"] for each in results(data_parallel, size)} == {rounds}


@pytest.mark.parametrize("size", RUNS)
def test_a_rank_holds_only_its_slices_of_weights_and_optimizer_state(size):
    for run, name, part in [
        (tensor_parallel, "query.weight", 1 / 2),
        (sharded_optimizer, "first.weight", 1 / size),
        (auto, "first.weight", 1 / 2),
    ]:
        for found in results(run, size):
            held = [fraction for key, fraction in found["held"].items() if key.endswith(name)]
            assert len(held) > 1 and max(held) <= part


@pytest.mark.parametrize("size", RUNS)
def test_sliced_parameters_can_be_saved_read_and_set_and_survive_a_failed_step(size):
    expected = alone(sharded_optimizer)
    for found in results(sharded_optimizer, size):
        assert found["stays sliced"] and found["saved"].keys() == expected["saved"].keys()
        for name, whole in expected["saved"].items():
            np.testing.assert_allclose(found["saved"][name], whole, atol=1e-5, strict=True)
        np.testing.assert_allclose(found["unsharded call"], expected["unsharded call"], atol=1e-5)
        for part, whole in zip(found["after loading"], expected["after loading"]):
            np.testing.assert_allclose(part, whole, atol=1e-5)


def test_split_results_and_writes_to_shared_memory_are_whole():
    for found in results(accumulated, 2):
        for arrays, factor in zip(found, (-2, 4)):
            np.testing.assert_array_equal(arrays, [factor * X.asnumpy()] * 2)


def test_data_parallel_is_a_plain_wrapper_on_one_process():
    net = MLP()
    wrapper = nn.DataParallel(net)
    assert wrapper.module is net and next(wrapper.parameters_and_names())[0] == "module.first.weight"
    np.testing.assert_array_equal(wrapper(X).asnumpy(), net(X).asnumpy())
