import copy

import pytest

import graphcell as gc
from graphcell import Tensor, nn
from graphcell.nn.optim import building

SGD = dict(type="SGD", lr=1e-4, weight_decay=2e-4, momentum=0.9)


class Pair(nn.Cell):
    def __init__(self):
        super().__init__()
        self.model1, self.model2 = nn.Dense(2, 2), nn.SequentialCell(nn.BatchNorm1d(2), nn.ReLU())


def trained(optimizer, model):
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    return [names[id(parameter)] for parameter in optimizer.param_groups[0]["params"]]


@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_config_gives_one_optimizer_or_one_for_each_sub_cell(prefix):
    model = nn.DataParallel(Pair()) if prefix else Pair()
    names = [prefix + name for name in ("model1.weight", "model1.bias", "model2.0.gamma", "model2.0.beta")]
    single = gc.build_optimizers(model, SGD)
    assert type(single) is nn.SGD and trained(single, model) == names
    assert [single.defaults[key] for key in ("lr", "weight_decay", "momentum")] == [1e-4, 2e-4, 0.9]

    cfg = {"model1": SGD, "model2.0": dict(type="Adam", betas=(0.5, 0.9))}
    before = copy.deepcopy(cfg)
    first, second = (several := gc.build_optimizers(model, cfg)).values()
    assert list(several) == list(cfg) and cfg == before
    assert (trained(first, model), trained(second, model)) == (names[:2], names[2:])
    assert (second.beta1, second.beta2, second.defaults["betas"]) == (0.5, 0.9, (0.5, 0.9))


def test_a_change_of_rate_takes_effect_and_leaves_the_config_alone():
    net, cfg = nn.Dense(1, 1), dict(type="SGD", lr=1.0)
    optimizer, gradients = gc.build_optimizers(net, cfg), (Tensor([[0.0]]), Tensor([1.0]))
    optimizer(gradients)
    optimizer.param_groups[0]["lr"] = 0.25
    optimizer(gradients)
    assert float(net.bias) == -1.25 and cfg == dict(type="SGD", lr=1.0)


def test_users_register_their_own_types(monkeypatch):
    monkeypatch.setattr(building, "_TYPES", dict(building._TYPES))

    @gc.register_optimizer
    class Sign(nn.Optimizer):
        def __init__(self, params, lr, gain=1.0):
            super().__init__(lr, params)
            self.gain = gain

    @gc.register_optimizer("Quick")
    class Passing(nn.SGD):
        def __init__(self, params, **settings):
            super().__init__(params, **settings)

    assert gc.build_optimizers(Pair(), dict(type="Sign", lr=0.5, gain=2.0)).gain == 2
    assert type(gc.build_optimizers(Pair(), SGD | dict(type="Quick"))) is Passing
    with pytest.raises(KeyError, match="force=True"):
        gc.register_optimizer(Sign, "SGD")
    gc.register_optimizer(Passing, "SGD", force=True)
    assert type(gc.build_optimizers(Pair(), SGD)) is Passing
    with pytest.raises(TypeError, match="subclass of nn.Optimizer"):
        gc.register_optimizer(Pair)


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        (dict(type="SDG"), "unknown type 'SDG'.*'Adam'.*'SGD'"),
        (dict(lr=0.1), "no 'type'.*'SGD'"),
        (
            dict(model1=SGD | dict(betas=(0, 0))),
            r"cfg\['model1'\] has the unknown key 'betas'.*'lr'.*'momentum'",
        ),
        (dict(model3=SGD), r"no sub-Cell 'model3'.*\['model1', 'model2'\]"),
        ({"model2.1": SGD}, "ReLU with no Parameters"),
        (dict(model1=SGD, lr=0.1), "'lr' is not a dict"),
        (SGD | dict(learning_rate=0.1), "'learning_rate' twice"),
        (dict(type="Momentum", lr=0.1), r"lacks \['momentum'\]"),
        (dict(type="Adam", betas=0.9), r"\(beta1, beta2\)"),
    ],
)
def test_a_wrong_config_is_told_what_is_valid(cfg, message):
    before = copy.deepcopy(cfg)
    with pytest.raises(ValueError, match=message):
        gc.build_optimizers(Pair(), cfg)
    assert cfg == before
