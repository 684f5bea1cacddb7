import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, models, nn


class Net(nn.Cell):
    def __init__(self, gain=lambda: 1.0):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(4, 3), nn.BatchNorm1d(3))
        self.relu, self.unused, self.gain = nn.ReLU(), nn.Dense(1, 1), gain

    def construct(self, x):
        y = self.relu(self.body(self.relu(x))) * self.gain()
        return y, y.sum()


TABLE = """\
Cell                    Output            Parameters
----------------------------------------------------
Net                     (2, 3), ()                29
  body: SequentialCell  (2, 3)                    27
    0: Dense            (2, 3)                    15
    1: BatchNorm1d      (2, 3)                    12
  relu: ReLU            (2, 4) or (2, 3)
  unused: Dense                                    2
----------------------------------------------------
29 parameters, 23 trainable, 0.00 MiB"""


@pytest.mark.parametrize("gain", [lambda: 1.0, np.random.rand], ids=["parsed", "run"])
def test_the_table_has_each_cell_and_the_net_stays_as_it_was(gain):
    net = Net(gain).set_train()
    assert str(gc.summary(net, np.ones((2, 4), np.float32))) == TABLE
    assert not net.body[1].moving_mean.asnumpy().any()
    assert not any("construct" in vars(cell) for _, cell in net.cells_and_names())


def test_a_net_larger_than_memory_is_summarised_from_its_shapes():
    net = nn.SequentialCell(nn.Dense(10**6, 10**6), nn.Dense(10**6, 2))
    found = gc.summary(net, Tensor(shape=(8, 10**6), dtype=gc.float32))
    assert [row.outputs for row in found.rows] == [(((8, 2),),), (((8, 10**6),),), (((8, 2),),)]
    assert found.nbytes == 4 * (10**12 + 3 * 10**6 + 2)


def test_the_published_sizes():
    resnet = gc.summary(models.ResNet(models.ResNetConfig()), depth=1)
    assert [row.name for row in resnet.rows] == ["", "stem", "pool", "stages", "classifier"]
    assert resnet.trainable == 11_689_512
    assert gc.summary(models.GPT2(models.GPT2Config())).parameters == 124_439_808


def test_a_wrong_input_raises_the_nets_own_error():
    with pytest.raises(ValueError, match="last axis is 4"):
        gc.summary(net := Net(), np.ones((2, 5), np.float32))
    assert "construct" not in vars(net)


def test_print_shows_the_tree_of_cells():
    lines = str(Net()).splitlines()
    assert lines[:2] == ["Net<", "  (body): SequentialCell<"]
    assert lines[2].startswith("    (0): Dense<in_channels=4, out_channels=3")
