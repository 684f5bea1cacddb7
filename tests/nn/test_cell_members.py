import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, Tensor, nn, ops
from graphcell.common.api import _cell_graph_executor
from graphcell.common.initializer import Orthogonal, initializer
from tests.nn.formulas import assert_close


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


def holding(**members):
    cell = nn.Cell()
    for name, member in members.items():
        setattr(cell, name, member)
    return cell


def test_members_of_a_tuple_are_named_by_their_path_at_any_depth():
    inner = holding(weights=gc.ParameterTuple([Parameter(1.0), Parameter(2.0, "own")]))
    assert list(holding(b=holding(a=inner)).parameters_dict()) == ["b.a.weights.0", "b.a.own"]


def test_a_tied_weight_keeps_the_name_of_its_first_place():
    net = holding(tokens=nn.Embedding(3, 2), head=nn.Dense(2, 3))
    net.head.weight = net.tokens.embedding_table
    net.head.bias = Parameter(np.ones(3, np.float32), "new")
    assert list(net.parameters_dict()) == ["tokens.embedding_table", "head.bias"]


def test_a_member_is_inserted_by_name_unless_that_hides_something_else():
    net = Pair()
    net.model1.insert_param_to_cell("scale", Parameter(1.0))
    net.model1.insert_param_to_cell("bias", None)
    net.heads.clear()
    assert list(net.parameters_dict()) == ["model1.weight", "model1.scale"]
    with pytest.raises(KeyError, match="already has an attribute 'model1'"):
        net.insert_param_to_cell("model1", Parameter(1.0))
    with pytest.raises(KeyError, match="already has an attribute 'construct'"):
        net.insert_child_to_cell("construct", nn.ReLU())


def test_renaming_can_leave_the_children_out():
    net = holding(own=Parameter(1.0), child=nn.Dense(1, 1, has_bias=False))
    net.update_parameters_name("top.", recurse=False)
    assert list(net.parameters_dict()) == ["top.own", "child.weight"]


def test_set_grad_freezes_nothing():
    net = nn.Dense(1, 1).set_grad(False)
    assert not net.requires_grad and len(net.trainable_params()) == 2


def test_a_network_keeps_its_names_when_another_reuses_a_part_of_it():
    net, fresh = Pair(), Pair()
    features = nn.SequentialCell(net.model1, nn.ReLU())
    assert list(features.parameters_dict()) == ["0.weight", "0.bias"]
    assert list(net.parameters_dict()) == list(fresh.parameters_dict())
    assert not gc.load_param_into_net(net, holding(outer=fresh).parameters_dict())
    assert_close(features[0].weight, fresh.model1.weight.asnumpy())
    net.model1.update_parameters_name("chosen.")
    assert next(iter(net.parameters_dict())) == "chosen.weight"


def test_a_cell_under_two_attributes_goes_by_the_later():
    layer = nn.Dense(1, 1, has_bias=False)
    assert list(holding(a=layer, b=layer).parameters_dict()) == ["b.weight"]


def test_an_optimizer_that_is_an_attribute_leaves_its_weights_their_names():
    net = nn.BatchNorm1d(1)
    step = holding(net=net, opt=nn.Momentum(net.trainable_params(), 0.1, 0.9))
    assert (net.gamma.name, step.opt.moments[0].name) == ("net.gamma", "opt.moments.gamma")
    holding(step=step)
    assert (net.gamma.name, step.opt.moments[0].name) == ("step.net.gamma", "step.opt.moments.gamma")


def test_likely_names_for_a_users_attributes_do_not_clash(mode):
    layers = nn.CellList([nn.Dense(1, 1)])
    net = nn.Identity()
    net._hooks, net._precision, net._prefix, net._boundary, net.cells = ["own"], 3, "own", 0, layers
    gc.amp.auto_mixed_precision(net.apply(nn.Cell.set_train), "O1")
    assert layers[0].training and layers[0].weight.name == "cells.0.weight"
    assert net(Tensor(1.0)).item() == 1
