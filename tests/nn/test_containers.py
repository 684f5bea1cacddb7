from collections import OrderedDict

import numpy as np
import pytest

from graphcell import Tensor, nn
from tests.nn.formulas import assert_close

ONE = Tensor(np.ones((1, 1), np.float32))


def digit(number):
    """x -> 10 x + number, so a result spells the order in which such layers ran."""
    return nn.Dense(1, 1, weight_init=10, bias_init=number)


def names(cell):
    return [parameter.name for parameter in cell.get_parameters() if parameter.ndim == 2]


def test_a_sequence_takes_cells_a_list_or_a_dict(mode):
    named = nn.SequentialCell(OrderedDict(first=digit(2), second=digit(3)))
    for net in nn.SequentialCell(digit(2), digit(3)), nn.SequentialCell([digit(2), digit(3)]), named:
        assert_close(net(ONE), [[123]])
    assert names(named) == ["first.weight", "second.weight"] and named.second is named[-1]
    assert_close(nn.SequentialCell()(ONE), [[1]])


def test_every_edit_shows_in_the_next_call(mode):
    net = nn.SequentialCell(digit(2))
    assert_close(net(ONE), [[12]])
    net.append(digit(3))
    assert_close(net(ONE), [[123]])
    net[0] = digit(4)
    assert_close(net(ONE), [[143]])
    net.insert(1, digit(5))
    assert_close(net(ONE), [[1453]])
    del net[0]
    assert_close(net(ONE), [[153]])
    assert names(net) == ["0.weight", "1.weight"]


def test_a_cell_that_appears_twice_runs_twice_and_is_trained_once(mode):
    net = nn.SequentialCell([digit(2)] * 2)
    assert_close(net(ONE), [[122]])
    assert len(net) == 2 and len(net.trainable_params()) == 2


class Stack(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList()
        for number in 2, 3, 4:
            self.layers.append(digit(number))

    def construct(self, x):
        for layer in self.layers:
            x = layer(x)
        for i, layer in enumerate(self.layers[:2]):
            x = layer(x) + i
        return self.layers[len(self.layers) - 1](x)


def test_a_list_can_be_iterated_indexed_and_sliced_in_construct(mode):
    net = Stack()
    assert_close(net(ONE), [[1234244]])
    assert names(net) == ["layers.0.weight", "layers.1.weight", "layers.2.weight"]


def test_a_slice_shares_the_cells_and_leaves_their_names(mode):
    net = nn.SequentialCell(digit(2), digit(3), digit(4))
    assert_close(net[1:](ONE), [[134]])
    assert net[1:][0] is net[1] and names(net) == ["0.weight", "1.weight", "2.weight"]


def test_a_refused_edit_changes_nothing():
    cells = nn.CellList([digit(2)])
    for edit in (lambda: cells.extend([digit(3), nn.ReLU]), lambda: cells.insert(0, None)):
        with pytest.raises(TypeError, match="must be a Cell"):
            edit()
    with pytest.raises(IndexError, match="Index 1 .* CellList of 1"):
        cells[1] = digit(3)
    assert names(cells) == ["0.weight"] and len(cells) == 1


def test_an_inserted_child_runs_and_a_deleted_one_does_not(mode):
    net = nn.SequentialCell({"first": digit(2)})
    net.insert_child_to_cell("second", digit(3))
    net.insert_child_to_cell("first", digit(4))
    assert_close(net(ONE), [[143]])
    del net.first
    assert_close(net(ONE), [[13]])


def test_an_insertion_that_would_double_a_name_loses_no_cell():
    net = nn.SequentialCell({"1": digit(2), "last": digit(3)})
    with pytest.raises(KeyError, match="share a name"):
        net.insert(1, digit(4))
    assert names(net) == ["1.weight", "last.weight"]


def test_an_item_cannot_hide_a_method():
    with pytest.raises(KeyError, match="append"):
        nn.SequentialCell({"append": nn.ReLU()})
