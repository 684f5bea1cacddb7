"""Programs that run, or fail, in a way that their author did not mean."""

import warnings

import numpy as np
import pytest

import graphcell as gc
from graphcell import Parameter, nn, ops
from tests.nn.test_cell_members import holding


@pytest.mark.parametrize(
    "hidden", [[nn.Dense(1, 1)], {"a": nn.Dense(1, 1)}, (Parameter(1.0),), [[nn.ReLU(), nn.Dense(1, 1)]]]
)
def test_parameters_in_a_plain_container_are_warned_of(hidden):
    net = holding(child=holding(layers=hidden))
    for listing in net.trainable_params, net.parameters:
        with pytest.warns(UserWarning, match=f"Cell.layers is a plain {type(hidden).__name__}") as caught:
            assert not list(listing())
        assert caught[0].filename == __file__


def test_a_list_of_layers_that_are_owned_or_have_nothing_to_train_is_not():
    layer = nn.Dense(1, 1)
    net = holding(layer=layer, again=[layer, nn.ReLU(), Parameter(1.0, requires_grad=False)], ids=[1, 2])
    with warnings.catch_warnings(action="error"):
        assert len(net.trainable_params()) == 2


def test_compiled_code_that_lists_parameters_does_not_depend_on_other_lists():
    net = holding(layer=nn.Dense(1, 1), history=[])
    holding(other=net.layer)
    total = gc.jit(lambda: net.trainable_params()[0] + net.parameters_dict()["layer.bias"], strict=True)
    total()
    net.history.append("a")
    assert gc.explain(total).compilations == 1


def test_a_step_warns_of_an_optimizer_from_before_a_layer_was_replaced():
    net = nn.SequentialCell(nn.Dense(2, 2), nn.Dense(2, 1))
    optimizer = nn.SGD(net.trainable_params())
    with warnings.catch_warnings(action="error"):
        nn.TrainOneStepCell(net, nn.SGD(net[0].trainable_params()))
    net[1] = nn.Dense(2, 1)
    with pytest.warns(UserWarning, match="'1.weight' and 1 more will not be trained"):
        nn.TrainOneStepCell(net, optimizer)


def test_an_optimizer_warns_of_averages_that_were_unfrozen():
    norm = nn.BatchNorm1d(2)
    with warnings.catch_warnings(action="error"):
        nn.AdamW(norm.parameters())
    for parameter in norm.parameters():
        parameter.requires_grad = True
    with pytest.warns(UserWarning, match="AdamW would train 'moving_mean' and 1 more"):
        nn.AdamW(norm.parameters())


def test_a_dropout_rate_in_the_place_of_the_kept_share_is_warned_of(mode):
    class Inline(nn.Cell):
        def construct(self, x):
            return nn.Dropout(0.1)(x)

    with pytest.warns(UserWarning, match=r"Dropout\(p=0.1\) to drop it, or Dropout\(p=0.9\)"):
        Inline()(ops.ones(2))
    with warnings.catch_warnings(action="error"):
        assert nn.Dropout(p=0.75).keep_prob == 0.25


def test_an_array_that_is_assigned_to_a_parameter_becomes_its_contents():
    layer = nn.Dense(1, 1, has_bias=False)
    layer.weight = np.full((1, 1), 3, np.float32)
    assert [p.tolist() for p in layer.trainable_params()] == [[[3]]]


def test_an_error_names_the_innermost_cell_and_its_inputs(mode):
    net = nn.SequentialCell(nn.Dense(2, 3), nn.SequentialCell(nn.ReLU(), nn.Dense(4, 1)))
    with pytest.raises(ValueError, match="last axis is 4") as caught:
        net(ops.ones((5, 2)))
    assert caught.value.__notes__ == ["In the Cell '1.1', called as Dense(float32[5, 3])."]


def test_errors_say_what_to_write():
    layer = nn.Dense(1, 1)
    with pytest.raises(NotImplementedError, match="Rename its `forward`"):
        holding(forward=abs)(1)
    with pytest.raises(TypeError, match="use `to_float`"):
        layer.to(gc.float16)
    with pytest.raises(TypeError, match="not an operator or a function"):
        nn.SequentialCell(layer, ops.relu)
    with pytest.raises(TypeError, match="not the class ReLU itself"):
        nn.SequentialCell(layer, nn.ReLU)
    with pytest.raises(TypeError, match=r"such as net.trainable_params\(\), not SequentialCell"):
        nn.SGD(nn.SequentialCell(layer))
    with pytest.raises(TypeError, match="grad_position=None"):
        nn.SGD(layer.trainable_params())((ops.ones(1), (layer.weight, layer.bias)))


@pytest.mark.parametrize("loss", [nn.MSELoss(), nn.L1Loss(), nn.RMSELoss()])
def test_a_column_of_predictions_against_a_row_of_labels_is_warned_of(loss, mode):
    with pytest.warns(UserWarning, match=r"broadcast to \(3, 3\)") as caught:
        loss(ops.ones((3, 1)), ops.zeros(3))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert loss(ops.ones((3, 2)), ops.zeros(2)).item() == 1


def test_a_loss_names_what_it_got_in_place_of_its_arguments():
    with pytest.raises(TypeError, match="got None where it needs data"):
        nn.CrossEntropyLoss()(None, ops.zeros(3, gc.int32))
    with pytest.raises(TypeError, match="CrossEntropyLoss: 'ignore_index' must be an int, not Tensor"):
        nn.CrossEntropyLoss(ops.ones((3, 2)), ops.zeros(3, gc.int32))
