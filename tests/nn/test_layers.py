import math

import numpy as np
import pytest
from scipy import special

import graphcell as gc
from graphcell import Tensor, nn, ops
from tests.nn.formulas import assert_close, check, normal


def standardised(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def per_channel(vector, like):
    return vector.reshape(-1, *[1] * (like.ndim - 2))


def batch_norm(x, gamma, beta):
    unit = standardised(x, (0, *range(2, x.ndim)), 1e-5)
    return unit * per_channel(gamma, x) + per_channel(beta, x)


def group_norm(x, gamma, beta):
    unit = standardised(x.reshape(len(x), 2, -1), 2, 1e-5).reshape(x.shape)
    return unit * per_channel(gamma, x) + per_channel(beta, x)


def patches(x, size, stride, pads=((0, 0), (0, 0)), fill=0.0):
    x = np.pad(x, ((0, 0), (0, 0), *pads), constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))[:, :, :: stride[0], :: stride[1]]


def conv(x, w, stride=(1, 1), pads=((0, 0), (0, 0)), dilation=1):
    size = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]
    return np.einsum("nchwij,ocij->nohw", patches(x, size, stride, pads)[..., ::dilation, ::dilation], w)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ROWS, IMAGES = (3, 5), (2, 2, 5, 6)
LAYERS = {
    "ReLU": (nn.ReLU, ROWS, lambda x: np.maximum(x, 0)),
    "ReLU6": (nn.ReLU6, ROWS, lambda x: np.clip(x, 0, 6)),
    "LeakyReLU": (nn.LeakyReLU, ROWS, lambda x: np.where(x > 0, x, 0.2 * x)),
    "PReLU": (lambda: nn.PReLU(2), IMAGES, lambda x, w: np.where(x > 0, x, per_channel(w, x) * x)),
    "ELU": (lambda: nn.ELU(0.5), ROWS, lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    "GELU": (nn.GELU, ROWS, tanh_gelu),
    "exact GELU": (lambda: nn.GELU(False), ROWS, lambda x: x * special.ndtr(x)),
    "Sigmoid": (nn.Sigmoid, ROWS, special.expit),
    "Tanh": (nn.Tanh, ROWS, np.tanh),
    "Softmax": (nn.Softmax, ROWS, lambda x: special.softmax(x, -1)),
    "LogSoftmax": (lambda: nn.LogSoftmax(0), ROWS, lambda x: special.log_softmax(x, 0)),
    "Dense": (lambda: nn.Dense(5, 2), ROWS, lambda x, w, b: x @ w.T + b),
    "Dense of a vector": (lambda: nn.Dense(5, 2, has_bias=False), (5,), lambda x, w: x @ w.T),
    "Dense of no rows": (lambda: nn.Dense(5, 2), (2, 0, 5), lambda x, w, b: x @ w.T + b),
    "Dense, name": (lambda: nn.Dense(6, 3, activation="tanh"), IMAGES, lambda x, w, b: np.tanh(x @ w.T + b)),
    "Dense, operator": (
        lambda: nn.Dense(5, 3, activation=ops.Sigmoid()),
        ROWS,
        lambda x, w, b: special.expit(x @ w.T + b),
    ),
    "Linear": (lambda: nn.Linear(5, 2, bias=False), ROWS, lambda x, w: x @ w.T),
    "Conv2d, same": (lambda: nn.Conv2d(2, 3, 2), IMAGES, lambda x, w: conv(x, w, pads=((0, 1), (0, 1)))),
    "Conv2d, strided": (
        lambda: nn.Conv2d(2, 1, 3, 2),
        IMAGES,
        lambda x, w: conv(x, w, (2, 2), ((1, 1), (0, 1))),
    ),
    "Conv2d, padded": (
        lambda: nn.Conv2d(2, 3, (3, 2), pad_mode="pad", padding=(1, 0, 2, 1), dilation=2, has_bias=True),
        IMAGES,
        lambda x, w, b: conv(x, w, pads=((1, 0), (2, 1)), dilation=2) + per_channel(b, x),
    ),
    "Conv2d, groups": (
        lambda: nn.Conv2d(2, 4, 3, pad_mode="valid", group=2),
        IMAGES,
        lambda x, w: np.concatenate([conv(x[:, :1], w[:2]), conv(x[:, 1:], w[2:])], 1),
    ),
    "Conv1d": (
        lambda: nn.Conv1d(2, 3, 3, 2, "pad", 1),
        (2, 2, 7),
        lambda x, w: conv(x[:, :, None], w, (1, 2), ((0, 0), (1, 1)))[:, :, 0],
    ),
    "MaxPool2d": (lambda: nn.MaxPool2d(2), IMAGES, lambda x: patches(x, (2, 2), (1, 1)).max((4, 5))),
    "AvgPool2d": (
        lambda: nn.AvgPool2d(3, 2, "SAME"),
        IMAGES,
        lambda x: np.nanmean(patches(x, (3, 3), (2, 2), ((1, 1), (0, 1)), np.nan), (4, 5)),
    ),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(5).set_train(), ROWS, batch_norm),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(2, use_batch_statistics=True), IMAGES, batch_norm),
    "BatchNorm1d, inference": (
        lambda: nn.BatchNorm1d(5, eps=1.0, moving_mean_init=0.5, moving_var_init=3),
        ROWS,
        lambda x, gamma, beta: (x - 0.5) / 2 * gamma + beta,
    ),
    "LayerNorm": (lambda: nn.LayerNorm((5,)), ROWS, lambda x, g, b: standardised(x, -1, 1e-7) * g + b),
    "LayerNorm, axes": (
        lambda: nn.LayerNorm([5, 6], 1, 2, epsilon=0.1),
        IMAGES,
        lambda x, g, b: standardised(x, (1, 2, 3), 0.1) * g + b,
    ),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), (2, 4, 3, 2), group_norm),
    "Dropout, inference": (nn.Dropout, ROWS, lambda x: x),
    "Flatten": (nn.Flatten, IMAGES, lambda x: x.reshape(2, 60)),
    "Identity": (nn.Identity, ROWS, lambda x: x),
    "Pad": (lambda: nn.Pad(((1, 0), (2, 3))), ROWS, lambda x: np.pad(x, ((1, 0), (2, 3)))),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_follow_the_formula(name, mode):
    make, shape, formula = LAYERS[name]
    check(make(), formula, normal(*shape) * (5 if name == "ReLU6" else 1))


@pytest.mark.parametrize(
    "name", ["LeakyReLU", "exact GELU", "Dense, name", "Conv1d", "Conv2d, same", "BatchNorm2d", "GroupNorm"]
)
def test_a_numpy_array_serves_as_the_input(name, mode):
    make, shape, _ = LAYERS[name]
    layer, x = make(), normal(*shape)
    assert_close(layer(x), layer(Tensor(x)).asnumpy())


@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clip_by_norm_only_shrinks(limit, mode):
    check(nn.ClipByNorm(), lambda x, c: x * c / max(np.linalg.norm(x), c), normal(3, 5), np.float32(limit))


def test_channels_last_layers_are_the_transposed_ones(mode):
    x, weight = normal(2, 3, 5, 4), normal(2, 3, 3, 2)

    def layers(data_format, weight):
        conv = nn.Conv2d(3, 2, (3, 2), 1, "pad", (1, 2), 1, 1, True, Tensor(weight), "ones", data_format)
        norm = nn.BatchNorm2d(2, data_format=data_format)
        return nn.SequentialCell(conv, norm, nn.MaxPool2d(2, 2, "valid", data_format)).set_train()

    expected = layers("NCHW", weight)(x).asnumpy()
    assert_close(layers("NHWC", np.moveaxis(weight, 1, 3))(np.moveaxis(x, 1, 3)), np.moveaxis(expected, 1, 3))


def test_clip_by_norm_survives_half_precision_and_a_limit_of_zero():
    assert_close(nn.ClipByNorm()(Tensor([300, 400], gc.float16), 5.0), [3, 4])
    assert_close(nn.ClipByNorm()(ops.zeros(2), 0.0), [0, 0])


@pytest.mark.parametrize("mode", [gc.PYNATIVE_MODE], indirect=True)
@pytest.mark.parametrize("pad_mode", ["same", "valid"])
@pytest.mark.parametrize(("size", "stride"), [(3, 2), (4, 1), (2, 3)])
def test_depth_is_padded_like_the_rows_of_an_image(size, stride, pad_mode, mode):
    x, weight, settings = normal(1, 2, 5, 1), normal(2, 2, size, 1), ((size, 1), (stride, 1), pad_mode)
    deep = (size, 1, 1), (stride, 1, 1), pad_mode
    for name in "Conv{}d", "Conv{}dTranspose":
        flat = getattr(nn, name.format(2))(2, 2, *settings, weight_init=Tensor(weight))
        layer = getattr(nn, name.format(3))(2, 2, *deep, weight_init=Tensor(weight[..., None]))
        assert_close(layer(x[..., None]), flat(x).asnumpy()[..., None])
    sums = nn.Conv2d(2, 2, *settings, group=2, weight_init=1)(x).asnumpy()
    assert_close(nn.AvgPool3d(*deep)(x[..., None]), sums[..., None] / size)


def test_a_dtype_is_honoured_for_a_given_weight():
    assert nn.Dense(3, 2, Tensor(normal(2, 3)), dtype=gc.float16).weight.dtype is gc.float16


def test_one_hot_puts_the_classes_on_the_axis_asked_for(mode):
    assert_close(nn.OneHot(0, 3, 5.0, -1.0)(Tensor([2, 0])), [[-1, 5], [-1, -1], [5, -1]])


def test_layers_without_parameters_can_be_made_inside_construct(mode):
    class Net(nn.Cell):
        def construct(self, x):
            x = nn.MaxPool2d(2, 2)(nn.LeakyReLU(0.5)(x))
            return nn.MSELoss()(nn.SequentialCell(nn.Flatten(), nn.ReLU())(x), 0.0)

    x = normal(2, 2, 4, 4)
    assert_close(Net()(Tensor(x)), np.mean(np.maximum(patches(x, (2, 2), (2, 2)).max((4, 5)), 0) ** 2))


def test_batch_norm_moves_its_averages_only_while_training(mode):
    layer, x = nn.BatchNorm2d(2, momentum=0.8), normal(*IMAGES) * 3 + 1
    layer(Tensor(x))
    assert_close(layer.moving_mean, [0, 0])
    layer.set_train()
    layer(Tensor(x))
    layer(Tensor(x))
    assert_close(layer.moving_mean, 0.36 * x.mean((0, 2, 3)))
    assert_close(layer.moving_variance, 0.64 + 0.36 * x.var((0, 2, 3)))


def test_affine_false_only_freezes_gamma_and_beta():
    layer = nn.BatchNorm2d(2, affine=False)
    assert list(layer.parameters_dict()) == ["moving_mean", "moving_variance", "gamma", "beta"]
    assert layer.trainable_params() == nn.GroupNorm(1, 2, affine=False).trainable_params() == []


@pytest.mark.parametrize("arguments", [{"keep_prob": 0.8}, {"p": 0.2}])
def test_dropout_draws_a_new_mask_and_keeps_the_mean(arguments, mode):
    layer, ones = nn.Dropout(**arguments).set_train(), Tensor(np.ones(10_000, np.float32))
    first, second = layer(ones).asnumpy(), layer(ones).asnumpy()
    assert set(first) == {0, 1.25}
    assert abs(first.mean() - 1) < 0.03
    assert abs(np.mean((first > 0) & (second > 0)) - 0.64) < 0.03


def test_embedding_reads_rows_and_sums_the_gradients_of_repeats(mode):
    layer, ids = nn.Embedding(4, 3, padding_idx=1), np.array([[3, 1], [3, 0]], np.int32)
    table = layer.embedding_table.asnumpy()
    assert (table != 0).any(axis=1).tolist() == [True, False, True, True]
    assert_close(layer(Tensor(ids)), table[ids])
    (gradient,) = gc.grad(layer, None, layer.trainable_params())(Tensor(ids))
    assert_close(gradient, np.repeat([[1], [1], [0], [2]], 3, axis=1))
    with pytest.raises(IndexError, match="4"):
        layer(Tensor([4]))


def test_weights_start_uniform_within_the_fan_in_and_biases_at_zero():
    for layer in nn.Dense(100, 50), nn.Linear(100, 50), nn.Conv2d(8, 50, 5, group=2, has_bias=True):
        weight = layer.weight.asnumpy()
        assert 0.099 < np.abs(weight).max() <= 0.1 and abs(weight.std() - 0.1 / math.sqrt(3)) < 0.002
        assert not layer.bias.asnumpy().any()


def test_a_given_weight_is_copied():
    given = Tensor(normal(2, 3))
    layer = nn.Dense(3, 2, weight_init=given)
    given[0] = 0
    assert_close(layer.weight, normal(2, 3))


def test_a_layer_of_any_size_can_be_built():
    layer = nn.Dense(10**6, 10**6)
    assert nn.Adam(layer.trainable_params()).moment1[0].shape == (10**6, 10**6)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Dense(0, 1), ValueError, "Dense: 'in_channels' must be at least 1"),
        (lambda: nn.Dense(2.0, 1), TypeError, "'in_channels' must be an int"),
        (lambda: nn.Dense(2, 1, has_bias=1), TypeError, "'has_bias'"),
        (lambda: nn.Dense(2, 1, Tensor(normal(2, 1))), ValueError, r"\(2, 1\), not \(1, 2\)"),
        (lambda: nn.Dense(2, 1, activation="rellu"), ValueError, "'relu'.*'rellu'"),
        (lambda: nn.Dense(2, 1, activation=nn.ReLU), TypeError, r"ReLU\(\)"),
        (lambda: nn.Dense(2, 1, dtype=gc.int32), TypeError, "a float dtype, not int32"),
        (lambda: nn.Hardtanh("low"), TypeError, "'min_val'"),
        (lambda: nn.MaxPool2d(3, padding=1), ValueError, "need pad_mode='pad'"),
        (lambda: nn.MaxPool1d(3, data_format="NHWC"), ValueError, "'data_format'"),
        (lambda: nn.Conv3dTranspose(1, 1, 2, 2, output_padding=1), ValueError, "output_padding needs"),
        (lambda: nn.Linear(2, -1), ValueError, "Linear: 'out_features'"),
        (lambda: nn.Conv2d(1, 1, 3, padding=1), ValueError, "pad_mode='pad'"),
        (lambda: nn.Conv2d(3, 4, 3, group=2), ValueError, "'group' must divide"),
        (lambda: nn.Conv2d(1, 1, (3, 3, 3)), ValueError, "'kernel_size'"),
        (lambda: nn.Conv2d(1, 1, 3, data_format="CHWN"), ValueError, "'data_format'"),
        (lambda: nn.MaxPool2d(2, 0), ValueError, "MaxPool2d: 'stride'"),
        (lambda: nn.AvgPool2d(2, pad_mode="full"), ValueError, "'pad_mode'"),
        (lambda: nn.BatchNorm2d(2, momentum=1.5), ValueError, r"'momentum' must be in \[0, 1\]"),
        (lambda: nn.LayerNorm(4), TypeError, "a tuple or a list"),
        (lambda: nn.GroupNorm(3, 4), ValueError, "must divide"),
        (lambda: nn.Dropout(0.0), ValueError, r"\(0, 1\]"),
        (lambda: nn.Dropout(math.nan), ValueError, "nan"),
        (lambda: nn.Dropout(0.9, p=0.1), ValueError, "not both"),
        (lambda: nn.Embedding(4, 2, padding_idx=4), ValueError, "'padding_idx'"),
        (lambda: nn.Pad(((1, 1),), "WRAP"), ValueError, "'mode'"),
    ],
)
def test_a_bad_argument_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.Dense(4, 2), (2, 6), r"Dense.*\(2, 4\).*\(2, 6\)"),
        (nn.Dense(1, 2), (), r"Dense.*\(\)"),
        (nn.Conv2d(3, 2, 1), (1, 2, 4, 4), r"Conv2D.*\[1, 2, 4, 4\]"),
        (nn.Conv1d(3, 2, 1), (1, 3, 4, 4), r"\(N, C, L\)"),
        (nn.Conv2dTranspose(3, 1, 2, output_padding=1), (1, 3, 2, 4), "output_padding needs"),
        (nn.Conv3d(3, 2, 1), (1, 3, 4, 4), r"\(N, C, D, H, W\)"),
        (nn.BatchNorm1d(2), (1, 2, 4), r"BatchNorm1d.*\(N, C\)"),
        (nn.GroupNorm(1, 2), (2, 1, 4), r"GroupNorm.*\(2, 1, 4\)"),
    ],
)
def test_an_input_of_the_wrong_shape_is_named(layer, shape, message, mode):
    with pytest.raises(ValueError, match=message):
        layer(Tensor(normal(*shape)))
