import pytest

from graphcell import Parameter, ParameterTuple, ms_function, nn
from tests.frontend.oracle import f32


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(f32(1), name="given")
        self.frozen = Parameter(f32(2), requires_grad=False)
        self.extras = ParameterTuple([Parameter(f32(3), name="extra")])
        self.not_registered = [Parameter(f32(4))]

    def construct(self, x):
        self.frozen = self.frozen + x
        return self.frozen * self.weight


class Net(nn.Cell):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.layers = Block(), nn.CellList()
        self.layers.append(nn.Dense(1, 1))
        self.again = self.first.weight


def names(parameters):
    return [parameter.name for parameter in parameters]


def test_parameters_are_named_after_their_paths():
    assert names(Block().get_parameters()) == ["given", "frozen", "extra"]
    assert sorted(Net().parameters_dict()) == [
        "first.extra",
        "first.frozen",
        "first.weight",
        "layers.0.bias",
        "layers.0.weight",
    ]
    assert "first.frozen" in names(Net().untrainable_params())
    assert "given" in names(Net(auto_prefix=False).trainable_params())


def test_duplicate_names_are_refused():
    net = Net(auto_prefix=False)
    net.second = Block()
    with pytest.raises(ValueError, match="two Parameters.*given"):
        net.parameters_dict()


def test_assigning_a_tensor_updates_the_parameter():
    block = Block()
    frozen = block.frozen
    assert [ms_function(block, strict=True)(f32(1)) for _ in range(2)] == [3, 4]
    assert block.frozen is frozen and frozen == 4


def test_set_train_reaches_every_cell():
    net = Net()
    assert net.set_train() is net
    assert {path: cell.training for path, cell in net.cells_and_names()} == dict.fromkeys(
        ["", "first", "layers", "layers.0"], True
    )
    assert not net.set_train(False).layers[0].training
