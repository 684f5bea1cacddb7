import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops
from graphcell.common.api import _cell_graph_executor
from graphcell.common.initializer import Orthogonal, initializer
from tests.nn.formulas import assert_close, normal


class Pair(nn.Cell):
    def __init__(self):
        super().__init__()
        self.model1, self.heads = nn.Dense(2, 2), nn.CellDict({"a": nn.Dense(2, 1, has_bias=False)})

    def construct(self, x, name):
        return self.heads[name](self.model1(x)), [key for key, _ in self.heads.items()]


def test_named_parameters_gives_paths_and_the_parameters_themselves():
    net = Pair()
    expected = {"model1.weight": net.model1.weight, "model1.bias": net.model1.bias}
    expected["heads.a.weight"] = net.heads["a"].weight
    assert [(name, id(p)) for name, p in net.named_parameters()] == [(n, id(p)) for n, p in expected.items()]
    assert [p.name for p in net.parameters()] == list(expected)
    assert next(nn.DataParallel(net).named_parameters())[0] == "module.model1.weight"


def test_apply_reaches_children_before_their_parent():
    seen = []
    Pair().apply(lambda cell: seen.append(cell.cls_name))
    assert seen == ["Dense", "Dense", "CellDict", "Pair"]


def test_a_cell_dict_follows_its_changes(mode):
    net, x = Pair(), ops.ones((1, 2))
    assert net(x, "a")[1] == ["a"]
    net.heads["b"] = nn.Dense(2, 3)
    del net.heads["a"]
    output, keys = net(x, "b")
    assert (output.shape, keys, net.heads["b"].bias.name) == ((1, 3), ["b"], "heads.b.bias")
    with pytest.raises(KeyError, match="already has an attribute 'items'"):
        net.heads["items"] = nn.ReLU()


def test_two_parameters_with_one_name_are_refused_when_the_cell_compiles():
    net = nn.Identity()
    net.a, net.b = Parameter(1.0, "w"), Parameter(2.0, "w")
    with pytest.raises(ValueError, match="two Parameters that are named 'w'"):
        net.compile_and_run(Tensor(1))


def test_recompute_is_set_once_along_each_path():
    net = Pair()
    net.model1.recompute()
    with pytest.raises(RuntimeError, match="already called"):
        net.recompute()
    with pytest.raises(ValueError, match="only `mode`"):
        net.heads.recompute(mp_comm_recompute=False)


def test_operators_for_an_ascend_device_pass_a_compile_check():
    class Device(nn.Cell):
        def construct(self):
            (batch,) = self.next()
            return batch.sum() + self.read(self.allocate())

    net = Device()
    net.next = ops.GetNext([gc.float32], [[2, 3]], 1, "queue")
    net.allocate, net.read = ops.NPUAllocFloatStatus(), ops.NPUGetFloatStatus()
    _cell_graph_executor.compile(net)
    with pytest.raises(RuntimeError, match="data queue"):
        net()


@pytest.mark.parametrize("shape", [(3, 2, 4), (5, 2)])
def test_an_orthogonal_weight_has_equal_singular_values(shape):
    matrix = initializer(Orthogonal(2), shape).asnumpy().reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2))


def test_channels_last_layers_are_the_transposed_ones(mode):
    x, weight = normal(2, 3, 5, 4), normal(2, 3, 3, 2)

    def layers(data_format, weight):
        conv = nn.Conv2d(3, 2, (3, 2), 1, "pad", (1, 2), 1, 1, True, Tensor(weight), "ones", data_format)
        norm = nn.BatchNorm2d(2, data_format=data_format)
        return nn.SequentialCell(conv, norm, nn.MaxPool2d(2, 2, "valid", data_format)).set_train()

    expected = layers("NCHW", weight)(x).asnumpy()
    assert_close(layers("NHWC", np.moveaxis(weight, 1, 3))(np.moveaxis(x, 1, 3)), np.moveaxis(expected, 1, 3))


def test_what_lies_past_a_sequences_length_reaches_no_gradient(mode):
    net, x = nn.RNN(2, 2), normal(3, 2, 2)
    x[1:, 0] = np.nan
    gradient = gc.grad(lambda x, lengths: net(x, None, lengths), None, net.trainable_params())
    assert all(np.isfinite(each).all() for each in gradient(Tensor(x), Tensor([1, 3])))
    with pytest.raises(ValueError, match="from 0 to the 3 steps"):
        gradient(Tensor(x), Tensor([1, 4]))


def test_is_causal_is_the_mask_of_later_positions(mode):
    layer, x = nn.MultiheadAttention(2, 1), Tensor(normal(3, 2))
    masked = layer(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(3))[1].asnumpy()
    assert_close(layer(x, x, x, is_causal=True)[1], masked)
    assert ((masked > 0) == np.tri(3)).all()


X = Tensor(normal(3, 2, 4))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.LSTM(5, 2)(X), ValueError, "the last is 5"),
        (lambda: nn.LSTM(4, 2)(X, X), TypeError, r"a pair \(h, c\)"),
        (lambda: nn.GRU(4, 2)(X, X), ValueError, r"a state of shape \(1, 2, 2\)"),
        (lambda: nn.RNN(4, 2, nonlinearity="gelu"), ValueError, "'nonlinearity'"),
        (lambda: nn.MultiheadAttention(4, 3), ValueError, "must divide 4"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X[:2]), ValueError, "as many keys as values"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0]), ValueError, r"shape \(2, 3\)"),
        (lambda: nn.Conv2dTranspose(3, 1, 2, output_padding=1)(X[None]), ValueError, "output_padding needs"),
        (lambda: nn.MaxPool2d(3, padding=1), ValueError, "need pad_mode='pad'"),
    ],
)
def test_a_mistake_in_a_layer_is_named(mistake, error, message, mode):
    with pytest.raises(error, match=message):
        mistake()
