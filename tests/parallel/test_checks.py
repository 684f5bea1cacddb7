"""Compile-only checks through the context, as MindSpore's users write them."""

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn, ops
from graphcell.common.api import _cell_graph_executor as executor
from graphcell.communication import _comm_helper, management
from graphcell.nn.sharding import PipelineCell
from graphcell.ops._grad.grad_base import bprop_getters
from graphcell.parallel import _utils, get_algo_parameters, plan, set_algo_parameters
from graphcell.parallel._cost_model_context import get_cost_model_context, set_cost_model_context
from graphcell.parallel._tensor import _load_tensor
from graphcell.transforms.executor import layouts_for_shares
from tests.parallel.networks import MLP, Gradients, floats, integers, kinds, spec, training_step


class VirtualLossGrad(ops.PrimitiveWithInfer):
    @ops.prim_attr_register
    def __init__(self):
        pass

    def __call__(self, x, out, dout):
        raise NotImplementedError

    def infer_shape(self, x, out, dout):
        return x

    def infer_dtype(self, x, out, dout):
        return x


class VirtualLoss(ops.PrimitiveWithInfer):
    @ops.prim_attr_register
    def __init__(self):
        pass

    def __call__(self, x):
        raise NotImplementedError

    def get_bprop(self):
        gradient = VirtualLossGrad()
        return lambda x, out, dout: (gradient(x, out, dout),)

    def infer_shape(self, x):
        return [1]

    def infer_dtype(self, x):
        return x


class Scan(nn.Cell):
    def __init__(self, strategy, axis):
        super().__init__()
        self.matmul, self.cumsum = ops.MatMul().shard(((16, 1), (1, 1))), ops.CumSum().shard(strategy)
        self.axis, self.loss = axis, VirtualLoss()

    def construct(self, x, y):
        out = self.cumsum(self.matmul(x, y), self.axis)
        return self.loss(out)


def use(devices, mode="semi_auto_parallel", **settings):
    context.set_auto_parallel_context(device_num=devices, parallel_mode=mode, **settings)


def check(net, *inputs, **options):
    executor.compile(net.set_auto_parallel().set_train(), *inputs, **options)
    return {
        name.rpartition("/")[2].split("-")[0]: rows
        for name, rows in executor._get_shard_strategy(net).items()
    }


X, Y = spec(128, 32), spec(32, 64)


def test_splitting_a_scans_axis_is_refused_with_the_line_the_reason_and_a_remedy():
    use(16)
    with pytest.raises(RuntimeError) as error:
        check(Gradients(Scan(((16, 1),), 0)), X, Y)
    first, line, advice, *_ = str(error.value).splitlines()
    assert (
        first
        == "CumSum cannot split its scan axis: strategy ((16, 1),) cuts axis 0 of float32[128, 64] into 16."
    )
    assert "test_checks.py" in line and line.endswith("out = self.cumsum(self.matmul(x, y), self.axis)")
    assert advice.endswith("Try ((1, 16),).")


def test_an_operator_whose_result_is_not_needed_is_checked_too():
    unused = ops.Softmax().shard(((1, 2),))
    with pytest.raises(RuntimeError, match="Softmax cannot split"):
        plan(lambda x: (unused(x), x)[1], X)


def test_another_axis_is_reached_by_an_all_to_all():
    use(16)
    assert check(Gradients(Scan(((1, 16),), 0)), X, Y)["CumSum"] == [[1, 16]]
    found = plan(Gradients(Scan(((1, 16),), 0)), X, Y, devices=16, mode="semi_auto_parallel")
    assert kinds(found)["all_to_all"] == 2


def test_a_strategy_for_fewer_devices_is_repeated():
    use(16)
    assert check(Gradients(Scan(((2, 1),), 1)), X, Y)["CumSum"] == [[2, 1]]


@pytest.mark.parametrize("search", ["dynamic_programming", "recursive_programming", "sharding_propagation"])
def test_auto_finds_a_strategy_for_the_rest(search):
    use(16, "auto_parallel", search_mode=search)
    found = check(Gradients(Scan(None, -1)), X, Y)
    assert found["MatMul"] == [[16, 1], [1, 1]] and found["CumSum"][0][1] == 1


def test_the_context_may_change_after_the_net_is_built():
    net = Gradients(Scan(((1, 16),), 0)).set_auto_parallel()
    use(16)
    assert [executor.compile(net, X, Y)[1] for _ in range(2)] == [True, False]
    use(8)
    with pytest.raises(RuntimeError, match="needs a multiple of 16 devices"):
        net.compile(X, Y)


def test_strategies_are_read_only_in_an_automatic_mode_and_after_set_auto_parallel():
    net = Gradients(Scan(((16, 1),), 0))
    use(16)
    executor.compile(net, X, Y)
    use(16, "data_parallel")
    assert check(net, X, Y) == {}


def test_operators_without_a_strategy_split_the_batch_if_it_divides():
    use(8)
    assert check(MLP(), spec(16, 16)) == {
        "MatMul": [[8, 1], [1, 1]],
        "BiasAdd": [[8, 1], [1]],
        "ReLU": [[8, 1]],
    }
    net = MLP()
    net.first.matmul.shard(((1, 1), (8, 1)))
    assert check(net, spec(6, 16))["ReLU"] == [[1, 8]]


@pytest.mark.parametrize(
    ("operator", "shapes", "strategy", "message"),
    [
        (ops.MatMul(), [(8, 8), (8, 8)], ((2, 2), (4, 1)), "must split matching axes alike"),
        (ops.MatMul(), [(8, 8), (8, 8)], ((2, 2),), "one tuple for each tensor"),
        (ops.MatMul(), [(8, 8), (8, 8)], ((2, 2, 1), (2, 1)), "one count for each of the 2 dimensions"),
        (ops.MatMul(), [(8, 8), (8, 8)], ((4, 2), (2, 2)), "needs a multiple of 16 devices"),
        (ops.Add(), [(8, 8), (1, 8)], ((2, 4), (2, 4)), "cannot split unevenly"),
        (ops.ReLU(), [(8, 6)], ((1, 4),), "cannot split unevenly"),
        (ops.ReLU(), [(8, 8)], ((0, -8),), "must be positive"),
        (ops.L2Normalize(1), [(8, 8)], ((2, 2),), "the axis that it works along"),
        (ops.ArgMaxWithValue(1), [(8, 8)], ((2, 2),), "the axis that it searches"),
        (ops.LayerNorm(), [(8, 8), (8,), (8,)], ((2, 2), (2,), (2,)), "the axis that it normalises"),
        (ops.MaxPool(3, 2), [(2, 2, 8, 8)], ((1, 1, 2, 1),), "windows would cross"),
        (ops.Conv2D(2, 3), [(2, 2, 8, 8), (2, 2, 3, 3)], ((1, 1, 2, 1), (1, 1, 1, 1)), "windows would cross"),
        (VirtualLoss(), [(8, 8)], ((2, 4),), "more than one axis"),
        (VirtualLoss(), [(8, 8)], ((2, 1),), "over all 8 devices, or not at all"),
    ],
)
def test_an_invalid_strategy_is_refused_at_compile_time_with_one_that_works(
    operator, shapes, strategy, message
):
    inputs = [spec(*shape) for shape in shapes]
    with pytest.raises(RuntimeError, match=message) as error:
        plan(operator.shard(strategy), *inputs)
    remedy = eval(str(error.value).rpartition("Try ")[2].rstrip("."))
    assert list(plan(operator.shard(remedy), *inputs).strategies.values()) == [remedy]


@pytest.mark.parametrize(
    ("operator", "inputs", "strategy", "devices"),
    [
        (ops.MatMul(), [floats(6, 8), floats(8, 4)], ((3, 4), (4, 2)), 24),
        (ops.Mul(), [floats(6, 8), 2.0], ((3, 2), ()), 6),
        (ops.OneHot(), [integers(4, below=8), 8, gc.Tensor(1.0), gc.Tensor(0.0)], ((2, 4), (), ()), 8),
        (ops.Tile(), [floats(4, 3), (1, 4)], ((2, 4),), 8),
        (ops.Gather(), [floats(8, 6), integers(4, 2, below=8), 0], ((4, 1), (2, 1)), 8),
        (
            ops.Conv2D(4, 2, stride=2),
            [floats(2, 2, 8, 4), floats(4, 2, 2, 2)],
            ((1, 2, 2, 1), (2, 2, 1, 1)),
            8,
        ),
        (
            ops.Conv2D(8, 3, group=4),
            [floats(2, 4, 5, 5), floats(8, 1, 3, 3)],
            ((2, 4, 1, 1), (4, 1, 1, 1)),
            8,
        ),
        (ops.MaxPool(2, 2), [floats(2, 2, 8, 4)], ((1, 2, 2, 2),), 8),
        (ops.BatchNorm(True), [floats(4, 4, 2, 2), *[floats(4)] * 4], ((2, 2, 2, 1), *[(2,)] * 4), 8),
        (ops.DropoutDoMask(), [floats(4, 4), integers(4, 4, below=2), 0.5], ((2, 4),), 8),
        (ops.Concat(), [(floats(3, 8), floats(2, 8))], ((1, 8), (1, 8)), 8),
        (ops.Assign(), [floats(4, 4), floats(4, 4, seed=1)], ((2, 4), (2, 4)), 8),
    ],
)
def test_what_is_sound_is_accepted(operator, inputs, strategy, devices):
    found = plan(operator.shard(strategy), *inputs, devices=devices, mode="semi_auto_parallel")
    assert found._own.graph.inputs[0].type.size < found._program.graph.inputs[0].type.size
    assert found.verify() < 1e-12


@pytest.mark.parametrize(("out", "expected"), [((2, 2), "all_reduce"), ((4, 2), "reduce_scatter")])
def test_an_out_strategy_chooses_how_partial_sums_are_merged(out, expected):
    matmul = ops.MatMul().shard(((2, 2), (2, 2)), (out,))
    found = plan(matmul, floats(8, 8), floats(8, 8, seed=1), mode="semi_auto_parallel")
    assert kinds(found) == {expected: 1}
    assert found.verify() < 1e-12
    with pytest.raises(RuntimeError, match="cannot cut axis 0 into 3"):
        plan(matmul.shard(matmul.in_strategy, ((3, 1),)), floats(8, 8), floats(8, 8))


def test_layouts_are_reported_and_parameters_sliced_as_in_mindspore():
    use(8, global_rank=5)
    net = nn.Dense(8, 12, has_bias=False)
    net.matmul.shard(((1, 1), (4, 1)))
    whole = net.weight.asnumpy()
    for _ in range(2):
        check(net, spec(16, 8), auto_parallel_mode=True)
        assert net.parameter_layout_dict["weight"] == ([4, 2], [1, -1], [3, 8], 0, True, "")
        np.testing.assert_array_equal(net.weight.asnumpy(), whole[6:9])
    np.testing.assert_array_equal(_load_tensor(gc.Tensor(whole), [4, 2], [1, -1]), whole[6:9])


def test_dataset_strategies_fix_the_inputs_layouts():
    net = MLP()
    for strategy, part in [("data_parallel", [2, 16]), ("full_batch", [16, 16]), (((1, 4),), [16, 4])]:
        use(8, dataset_strategy=strategy)
        check(net, spec(16, 16))
        assert net.parameter_layout_dict["x"][2] == part
    use(8, dataset_strategy=((3, 1),))
    with pytest.raises(RuntimeError, match="dataset strategy of x"):
        check(net, spec(16, 16))


def test_the_optimizer_is_sharded_among_as_many_replicas_as_asked():
    net = MLP(256, 256)
    use(8, enable_parallel_optimizer=True, optimizer_weight_shard_size=2)
    step = training_step(net)
    check(step, spec(16, 256), spec(16, dtype=gc.int32), auto_parallel_mode=True)
    assert net.first.weight.shape == (128, 256) and net.second.weight.shape == (8, 256)
    assert [step.parameter_layout_dict[f"{name}.weight"][5] for name in ("first", "second")] == [
        "2 replicas",
        "",
    ]


def test_the_device_memory_capacity_is_the_limit_of_the_search():
    use(8, "auto_parallel")
    set_cost_model_context(device_memory_capacity=100.0)
    with pytest.raises(RuntimeError, match="does not fit in 100 B"):
        check(MLP(), spec(16, 16))


@pytest.mark.parametrize(
    "settings",
    [
        {"global_rank": 8},
        {"pipeline_stages": 2},
        {"grad_accumulation_step": 2},
        {"group_ckpt_save_file": "groups"},
        {"optimizer_weight_shard_size": 3},
    ],
)
def test_settings_that_cannot_be_honoured_are_refused_at_compile_time(settings):
    use(8, **settings)
    with pytest.raises(RuntimeError, match=next(iter(settings))):
        check(MLP(), spec(16, 16))


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"device_num": "8"}, TypeError),
        ({"device_num": 4097}, ValueError),
        ({"global_rank": -1}, ValueError),
        ({"parallel_mode": "fast"}, ValueError),
        ({"devices": 8}, ValueError),
        ({"dataset_strategy": ([8, 1],)}, TypeError),
        ({"parallel_optimizer_config": {"parallel_optimizer_threshold": -1}}, ValueError),
        ({"comm_fusion": {"allgather": {"mode": "index", "config": [1]}}}, KeyError),
    ],
)
def test_an_invalid_setting_changes_nothing(settings, error):
    with pytest.raises(error):
        context.set_auto_parallel_context(gradients_mean=True, **settings)
    assert context.get_auto_parallel_context("gradients_mean") is False


def test_the_knobs_of_mindspores_search_are_kept_and_checked():
    set_algo_parameters(fully_use_devices=False)
    assert get_algo_parameters("fully_use_devices") is False
    with pytest.raises(ValueError, match="from 1 to 1024"):
        set_algo_parameters(tensor_slice_align_size=2048)


def test_mindspores_private_queries_read_the_context():
    use(8, "data_parallel", global_rank=3, gradients_mean=True)
    queries = (
        _utils._get_device_num,
        _utils._get_global_rank,
        _utils._get_parallel_mode,
        _utils._get_gradients_mean,
    )
    assert [query() for query in queries] == [8, 3, "data_parallel", True]
    set_cost_model_context(costmodel_beta=50)
    assert get_cost_model_context("costmodel_beta") == 50
    assert _comm_helper.GlobalComm is management.GlobalComm


def test_each_compilation_numbers_its_operators_from_zero():
    use(8)
    for _ in range(2):
        _utils._reset_op_id()
        net = MLP().set_auto_parallel()
        net.compile(spec(16, 16))
        assert next(iter(executor._get_shard_strategy(net))) == "Default/first-Dense/MatMul-op0"


def test_a_net_with_its_own_collectives_is_checked_where_no_plan_partitions_it():
    class Total(nn.Cell):
        def construct(self, x):
            return VirtualLoss()(ops.AllGather()(x))

    use(4, "hybrid_parallel")
    assert check(Total(), X) == {}
    use(4)
    with pytest.raises(RuntimeError, match="AllGather cannot be part of a plan"):
        check(Total(), X)


def test_the_layouts_of_a_call_are_those_of_the_whole_batch():
    use(4)
    assert layouts_for_shares(MLP().set_auto_parallel(), [spec(3, 16)])["x"][:3] == ([4], [0, -1], [3, 16])


def test_uneven_slices_and_pipelines_are_refused():
    gather = ops.Gather().add_prim_attr("manual_split", (3, 5))
    with pytest.raises(RuntimeError, match="manual_split"):
        plan(gather, floats(8, 2), integers(2, below=8), 0)
    with pytest.raises(RuntimeError, match="Pipeline stages are not supported"):
        PipelineCell(MLP(), 4)


def test_shard_checks_only_types():
    with pytest.raises(TypeError):
        ops.MatMul().shard([(1, 1), (1, 1)])
    with pytest.raises(ValueError, match="without an in_strategy"):
        ops.MatMul().shard(None, ((1, 1),))


def test_a_sharded_cell_fixes_its_boundary_and_spreads_it_inwards():
    net = nn.SequentialCell([nn.ReLU(), nn.Tanh()])
    with pytest.raises(AssertionError, match="PYNATIVE_MODE"):
        net.shard(((1, 4),), (None,))
    context.set_context(mode=context.PYNATIVE_MODE)
    use(4)
    outer = nn.SequentialCell([net.shard(((1, 4),), ((1, 4),)), nn.Sigmoid()])
    found = plan(Gradients(outer), floats(8, 8), devices=4, mode="semi_auto_parallel")
    assert list(found.strategies.values()) == [((1, 4),), ((1, 4),), ((4, 1),)]
    assert found.verify() < 1e-12
    with pytest.raises(RuntimeError, match="in_axes"):
        plan(ops.shard(ops.tanh, ((3, 1),), (None,)), floats(8, 8), devices=4)


class Scale(ops.PrimitiveWithInfer):
    @ops.prim_attr_register
    def __init__(self, factor=2.0):
        self.init_prim_io_names(["x"], ["y"])

    def __call__(self, x):
        return gc.Tensor(x.asnumpy() * self.factor)

    def __infer__(self, x):
        return {"shape": x["shape"], "dtype": x["dtype"], "value": None}


@bprop_getters.register(Scale)
def scale_bprop(self):
    return lambda x, out, dout: (dout * self.factor,)


@pytest.mark.parametrize("mode", [context.GRAPH_MODE, context.PYNATIVE_MODE])
def test_a_users_kernel_runs_in_python_and_its_bprop_gives_the_gradient(mode):
    context.set_context(mode=mode)
    scale, x = Scale(3.0), floats(4, 2)
    value, gradient = gc.value_and_grad(lambda x: (scale(x) * x).sum())(x)
    np.testing.assert_allclose(value.asnumpy(), 3 * (x.asnumpy() ** 2).sum(), rtol=1e-5)
    np.testing.assert_allclose(gradient.asnumpy(), 6 * x.asnumpy(), rtol=1e-5)


def test_a_users_primitive_is_replicated_unless_it_has_a_strategy():
    scale, x = Scale(), floats(8, 2)
    assert kinds(plan(scale, x, mode="data_parallel")) == {"all_gather": 1}
    found = plan(gc.value_and_grad(scale.shard(((8, 1),))), x, mode="semi_auto_parallel")
    assert (found.collectives, found.verify()) == ([], 0)


def test_a_kernel_that_reduces_a_split_axis_gets_its_operand_whole():
    class Largest(Scale):
        def __call__(self, x):
            return x.max()

        def __infer__(self, x):
            return {"shape": [], "dtype": x["dtype"], "value": None}

    found = plan(Largest().shard(((8, 1),)), floats(8, 2))
    assert (kinds(found), found.verify()) == ({"all_gather": 1}, 0)


def test_a_primitive_without_a_kernel_or_a_gradient_says_so():
    with pytest.raises(NotImplementedError):
        gc.jit(lambda x: VirtualLoss()(x))(floats(2))
    with pytest.raises(RuntimeError, match="VirtualLossGrad has no gradient"):
        plan(gc.grad(lambda x: VirtualLossGrad()(x, x, x)), floats(8))
