"""Every layer and loss, beside PyTorch's or beside its formula in PyTorch's functions.

Nothing here imports PyTorch: each `theirs` is given the module.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphcell import Tensor, nn
from tests.nn.formulas import normal


@dataclass(frozen=True)
class Case:
    name: str
    options: tuple
    settings: dict
    theirs: Callable  # torch -> a module or a function
    inputs: tuple  # arrays, tuples of them or static values
    named: dict
    training: bool

    def ours(self):
        return getattr(nn, self.name)(*self.options, **self.settings).set_train(self.training)


CASES: list[Case] = []


def case(name, options, theirs, *inputs, named=None, training=False, **settings):
    """`theirs` may be the name of a class of `torch.nn` that takes the same arguments."""
    if isinstance(theirs, str):
        return case(
            *(name, options, lambda t: getattr(t.nn, theirs)(*options, **settings), *inputs),
            **{"named": named, "training": training, **settings},
        )
    CASES.append(Case(name, options, settings, theirs, inputs, named or {}, training))


rng = np.random.default_rng(0)
ROWS, SEQUENCES, IMAGES = normal(7, 6) * 2, normal(3, 6, 11), normal(2, 6, 7, 9)

# ---------------------------------------------------------------- activations and rearrangements

for name in "ReLU ReLU6 ELU Sigmoid Tanh SiLU Mish Softsign LogSigmoid GLU Identity Tanhshrink".split():
    case(name, (), name, ROWS * 2)
for name, theirs in {"HSigmoid": "Hardsigmoid", "HSwish": "Hardswish", "SeLU": "SELU"}.items():
    case(name, (), theirs, ROWS)
case("HShrink", (0.7,), "Hardshrink", ROWS)
case("SoftShrink", (0.7,), "Softshrink", ROWS)
case("Softplus", (2, 3), "Softplus", ROWS)
case("CELU", (0.5,), "CELU", ROWS)
case("Hardtanh", (-0.5, 2), "Hardtanh", ROWS)
case("GELU", (), lambda t: t.nn.GELU("tanh"), ROWS)
case("GELU", (False,), lambda t: t.nn.GELU(), ROWS)
case("FastGelu", (), lambda t: lambda x: x / (1 + t.exp(-1.702 * x)), ROWS)
case("LeakyReLU", (), lambda t: t.nn.LeakyReLU(0.2), ROWS)
case("PReLU", (6,), "PReLU", IMAGES)
case("Softmax", (1,), "Softmax", IMAGES)
case("Softmin", (1,), "Softmin", IMAGES)
case("Threshold", (0.5, -2), "Threshold", ROWS)
case("LogSoftmax", (), lambda t: t.nn.LogSoftmax(-1), ROWS)
case("Flatten", (), "Flatten", IMAGES)
case("Flatten", (0, 2), "Flatten", IMAGES)
case("Unflatten", (1, (2, 3)), "Unflatten", IMAGES)
case("Tril", (), lambda t: t.tril, SEQUENCES, -1)
case("Triu", (), lambda t: t.triu, SEQUENCES, 2)
case("Norm", (1,), lambda t: lambda x: x.norm(dim=1), SEQUENCES)
case("MatMul", (False, True), lambda t: lambda a, b: a @ b.T, SEQUENCES, normal(4, 11))
case("ClipByNorm", (), lambda t: lambda x, most: x * most / x.norm(), ROWS, 0.5)
case("OneHot", (-1, 4), lambda t: lambda ids: t.eye(4)[ids], np.array([3, 0, 1]))
case("Embedding", (5, 3), "Embedding", rng.integers(0, 5, (2, 7)))
case("Dense", (11, 5), "Linear", SEQUENCES)
case("Linear", (6, 5, False), "Linear", ROWS)

# ---------------------------------------------------------------- convolution, pooling and images

case("Conv1d", (6, 4, 3, 2, "pad", 2), lambda t: t.nn.Conv1d(6, 4, 3, 2, 2, bias=False), SEQUENCES)
case("Conv2d", (6, 5, 3), lambda t: t.nn.Conv2d(6, 5, 3, padding="same"), IMAGES, has_bias=True)
case(
    "Conv2d",
    (6, 9, (3, 2), (2, 1), "pad", (1, 1, 2, 2), 2, 3),
    lambda t: t.nn.Conv2d(6, 9, (3, 2), (2, 1), (1, 2), 2, 3, bias=False),
    IMAGES,
)
case(
    "Conv2dTranspose",
    (6, 4, (3, 2), (2, 3), "pad", (1, 1, 0, 0), 2, 2, True),
    lambda t: t.nn.ConvTranspose2d(6, 4, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, 2),
    IMAGES,
    output_padding=(1, 2),
)
case("Conv2dTranspose", (6, 2, 4, 2), lambda t: t.nn.ConvTranspose2d(6, 2, 4, 2, 1, bias=False), IMAGES)
case(
    "Conv1dTranspose",
    (6, 2, 3, 2, "valid"),
    lambda t: t.nn.ConvTranspose1d(6, 2, 3, 2, bias=False),
    SEQUENCES,
)
case("MaxPool2d", (3, 2), "MaxPool2d", IMAGES)
case("MaxPool2d", (3, 2, "pad", 1), lambda t: t.nn.MaxPool2d(3, 2, 1), IMAGES)
case(
    "MaxPool2d",
    (2, 3, "pad", 1, 2),
    lambda t: t.nn.MaxPool2d(2, 3, 1, 2, False, True),
    IMAGES,
    ceil_mode=True,
)
case(
    "MaxPool1d",
    (2, 2, "pad", 1),
    lambda t: t.nn.MaxPool1d(2, 2, 1, ceil_mode=True),
    SEQUENCES,
    ceil_mode=True,
)
case("MaxPool2d", (2, None), lambda t: t.nn.MaxPool2d(2, return_indices=True), IMAGES, return_indices=True)
case("AvgPool2d", (3, 1, "same"), lambda t: t.nn.AvgPool2d(3, 1, 1, False, False), IMAGES)
for options in [(True, True), (True, False), (False, True, 5)]:
    case("AvgPool2d", (4, 3, "pad", 1, *options), lambda t, o=options: t.nn.AvgPool2d(4, 3, 1, *o), IMAGES)
case("AvgPool1d", (3, 2), "AvgPool1d", SEQUENCES)
for kind in ("Avg", "Max"):
    case(f"Adaptive{kind}Pool2d", ((4, 3),), f"Adaptive{kind}Pool2d", IMAGES)
    case(f"Adaptive{kind}Pool1d", (4,), f"Adaptive{kind}Pool1d", SEQUENCES)
case("AdaptiveAvgPool2d", ((None, 1),), "AdaptiveAvgPool2d", IMAGES)
for options in [
    (None, 1.7),
    ((5, 13), None, "nearest-exact"),
    (None, (1.5, 0.6), "bilinear"),
    (None, 1.5, "bilinear", False, True),
    ((9, 4), None, "bicubic", True),
    ((3, 4), None, "area"),
]:
    case("Upsample", options, "Upsample", IMAGES)
case("Upsample", (20, None, "linear", True), "Upsample", SEQUENCES)
case(
    "ResizeBilinear",
    (True,),
    lambda t: lambda x, size: t.nn.functional.interpolate(x, size, mode="bilinear"),
    IMAGES,
    (10, 4),
)
case("ChannelShuffle", (2,), "ChannelShuffle", IMAGES)
case("ConstantPad1d", ((1, 2), 0.3), "ConstantPad1d", SEQUENCES)
for name in ("ReflectionPad1d", "ReplicationPad1d"):
    case(name, ((1, 2),), name, SEQUENCES)
case("PixelShuffle", (2,), "PixelShuffle", normal(2, 8, 3, 2))
case("PixelUnshuffle", (2,), "PixelUnshuffle", normal(2, 3, 4, 6))
for name in ("ZeroPad2d", "ReflectionPad2d", "ReplicationPad2d"):
    case(name, ((1, 2, 0, 3),), name, IMAGES)
case("ConstantPad2d", ((1, -2, -1, 3), 0.3), "ConstantPad2d", IMAGES)
case("Pad", (((1, 0), (2, 3)),), lambda t: t.nn.ZeroPad2d((2, 3, 1, 0)), ROWS)
case("Pad", (((0, 0), (2, 3)), "REFLECT"), lambda t: t.nn.ReflectionPad1d((2, 3)), ROWS)

# ---------------------------------------------------------------- volumes

VOLUMES = normal(2, 4, 5, 4, 3)
case(
    "Conv3d",
    (4, 6, (2, 3, 2), (2, 1, 1), "pad", (1, 0, 1), (3, 1, 1), 2, True),
    lambda t: t.nn.Conv3d(4, 6, (2, 3, 2), (2, 1, 1), (1, 0, 1), (3, 1, 1), 2),
    VOLUMES,
)
case(
    "Conv3dTranspose",
    (4, 6, (2, 3, 2), (3, 1, 2), "pad", (1, 0, 1), (2, 1, 1), 2, (2, 0, 1), True),
    lambda t: t.nn.ConvTranspose3d(4, 6, (2, 3, 2), (3, 1, 2), (1, 0, 1), (2, 0, 1), 2, True, (2, 1, 1)),
    VOLUMES,
)
case(
    "MaxPool3d", (2, 2, "pad", 1), lambda t: t.nn.MaxPool3d(2, 2, 1, ceil_mode=True), VOLUMES, ceil_mode=True
)
case("AvgPool3d", (3, 2, "pad", 1, True, False), lambda t: t.nn.AvgPool3d(3, 2, 1, True, False), VOLUMES)
case("AdaptiveAvgPool3d", ((2, None, 2),), "AdaptiveAvgPool3d", VOLUMES)
case("AdaptiveMaxPool3d", (2,), "AdaptiveMaxPool3d", VOLUMES)

# ---------------------------------------------------------------- norms

case("BatchNorm1d", (6,), "BatchNorm1d", ROWS, training=True)
case("BatchNorm2d", (6,), "BatchNorm2d", IMAGES, training=True)
case("BatchNorm2d", (6,), "BatchNorm2d", IMAGES)
case("BatchNorm3d", (3,), "BatchNorm3d", normal(2, 3, 2, 3, 2), training=True)
case("LayerNorm", ((7, 9), 2, 2), lambda t: t.nn.LayerNorm((7, 9), 1e-7), IMAGES)
case("GroupNorm", (3, 6), "GroupNorm", IMAGES)
case("InstanceNorm1d", (6,), "InstanceNorm1d", SEQUENCES, affine=True)
case("InstanceNorm2d", (6,), "InstanceNorm2d", IMAGES, affine=True)
case("InstanceNorm3d", (4,), "InstanceNorm3d", VOLUMES, affine=True)
case("LRN", (1, 2.0, 0.1, 0.75), lambda t: t.nn.LocalResponseNorm(3, 0.3, 0.75, 2.0), IMAGES)
case(
    "Conv2dBnAct",
    (6, 2, 1),
    lambda t: t.nn.Sequential(t.nn.Conv2d(6, 2, 1, bias=False), t.nn.BatchNorm2d(2), t.nn.LeakyReLU(0.3)),
    IMAGES,
    **{"has_bn": True, "activation": "leakyrelu", "alpha": 0.3, "training": True},
)
case("DenseBnAct", (6, 2), lambda t: t.nn.Sequential(t.nn.Linear(6, 2), t.nn.Tanh()), ROWS, activation="tanh")
case("RMSNorm", ((6, 11), 1e-3), "RMSNorm", SEQUENCES)

# ---------------------------------------------------------------- recurrence and attention

STEPS, STATE, LENGTHS = normal(5, 3, 4), normal(3, 2), np.array([2, 5, 3])


def packed(name):
    def make(t):
        class Packed(getattr(t.nn, name)):
            def forward(self, x, hx, lengths):
                rnn = t.nn.utils.rnn
                output, state = super().forward(rnn.pack_padded_sequence(x, lengths, False, False), hx)
                return rnn.pad_packed_sequence(output)[0], state

        return Packed(4, 2, bidirectional=True)

    return make


case("RNNCell", (4, 2, True, "relu"), "RNNCell", STEPS[0], STATE)
case("GRUCell", (4, 2, False), "GRUCell", STEPS[0], STATE)
case("LSTMCell", (4, 2), "LSTMCell", STEPS[0], (STATE, -STATE))
case("RNN", (4, 2, 2), "RNN", STEPS, normal(2, 3, 2))
case("GRU", (4, 2), "GRU", STEPS, batch_first=True)
case("LSTM", (4, 2, 2), "LSTM", STEPS, (normal(4, 3, 2), normal(4, 3, 2, seed=1)), bidirectional=True)
case("GRU", (4, 2), packed("GRU"), STEPS, None, LENGTHS, bidirectional=True)

TARGETS = normal(2, 3, 4)
CAUSAL, PADDING = np.triu(np.ones((5, 5), bool), 1), np.arange(5) >= LENGTHS[:, None]
case("MultiheadAttention", (4, 2), "MultiheadAttention", STEPS, STEPS * 2, -STEPS, PADDING, True, CAUSAL)
case(
    "MultiheadAttention",
    (4, 2, 0.0, False, True, True, 3, 6, True),
    "MultiheadAttention",
    *(TARGETS, normal(2, 5, 3), normal(2, 5, 6)),
    named={"attn_mask": normal(4, 3, 5), "average_attn_weights": False},
)
case("MultiheadAttention", (4, 1), "MultiheadAttention", TARGETS[0], STEPS[:, 0], STEPS[:, 1], PADDING[2])
case(
    "TransformerEncoderLayer",
    (4, 2, 6, 0.0),
    "TransformerEncoderLayer",
    STEPS,
    CAUSAL,
    PADDING,
    training=True,
)
case(
    "TransformerEncoderLayer",
    (4, 2, 6, 0.3, "gelu", 1e-3, True, True, False),
    "TransformerEncoderLayer",
    STEPS,
)
case(
    "TransformerDecoderLayer",
    (4, 2, 6),
    "TransformerDecoderLayer",
    *(STEPS, -STEPS, CAUSAL),
    named={"memory_key_padding_mask": PADDING},
)
for name, others in {"Encoder": (CAUSAL,), "Decoder": (TARGETS,)}.items():
    case(
        f"Transformer{name}",
        (getattr(nn, f"Transformer{name}Layer")(4, 2, 6), 2),
        lambda t, n=name: getattr(t.nn, f"Transformer{n}")(getattr(t.nn, f"Transformer{n}Layer")(4, 2, 6), 2),
        STEPS,
        *others,
    )
case("Transformer", (4, 2, 1, 1, 6), "Transformer", STEPS, TARGETS, named={"src_key_padding_mask": PADDING})

# ---------------------------------------------------------------- losses

P, Q = rng.uniform(0.05, 0.95, (2, 7, 6)).astype(np.float32)
WEIGHT, SIGNS = rng.uniform(0.5, 2, 6).astype(np.float32), np.float32([1, -1, 1, 1, -1, -1, 1])
IDS, SHARES = rng.integers(0, 6, (3, 11)), rng.dirichlet(np.ones(6), 7).astype(np.float32)
for name in ("MSELoss", "L1Loss", "BCEWithLogitsLoss"):
    case(name, (), name, ROWS, Q)
case("MAELoss", (), "L1Loss", ROWS, Q, reduction="sum")
case("RMSELoss", (), lambda t: lambda x, y: ((x - y) ** 2).mean().sqrt(), ROWS, Q)
case("SmoothL1Loss", (0.5,), lambda t: t.nn.SmoothL1Loss(reduction="none", beta=0.5), ROWS, Q)
case("HuberLoss", ("sum", 0.5), "HuberLoss", ROWS, Q)
case("BCELoss", (Tensor(WEIGHT),), lambda t: t.nn.BCELoss(t.tensor(WEIGHT), reduction="none"), P, Q)
case(
    "BCEWithLogitsLoss",
    ("mean", Tensor(P), Tensor(WEIGHT)),
    lambda t: t.nn.BCEWithLogitsLoss(t.tensor(P), pos_weight=t.tensor(WEIGHT)),
    ROWS,
    Q,
)
case("SoftMarginLoss", (), lambda t: lambda x, y: (1 + (-x * y).exp()).log().mean(), ROWS[:, 0], SIGNS)
case("DiceLoss", (), lambda t: lambda x, y: 1 - 2 * (x * y).sum() / ((x * x + y * y).sum() + 1e-5), P, Q)
case("KLDivLoss", (), "KLDivLoss", ROWS, SHARES, reduction="batchmean")
case("MarginRankingLoss", (0.3,), "MarginRankingLoss", ROWS[:, 0], ROWS[:, 1], SIGNS)
case("CosineEmbeddingLoss", (-0.2,), "CosineEmbeddingLoss", ROWS, P, SIGNS.astype(np.int64))
case("TripletMarginLoss", (), "TripletMarginLoss", ROWS, P, Q, p=3, swap=True, margin=0.5)
for sparse, labels in [(True, IDS[0, :7]), (False, SHARES)]:
    case(
        "SoftmaxCrossEntropyWithLogits",
        (sparse,),
        lambda t: t.nn.CrossEntropyLoss(reduction="none"),
        ROWS,
        labels,
    )


def weighted(name, *inputs, **settings):
    def theirs(t):
        return getattr(t.nn, name)(t.tensor(WEIGHT), **settings)

    case(name, (Tensor(WEIGHT),), theirs, *inputs, **settings)


def focal(t):
    def loss(x, ids):
        log_p = x.log_softmax(1).gather(1, ids)
        return (-t.tensor(WEIGHT)[ids] * (1 - log_p.exp()) ** 2 * log_p).mean()

    return loss


def ctc(t):
    """PyTorch's gradient is right only behind a softmax, which adds this term to it."""

    def loss(x, targets, steps, counts):
        losses = t.nn.functional.ctc_loss(x, targets, steps, counts, 1, "none", True)
        term = (x.exp().sum(2) * (t.arange(len(x))[:, None] < steps)).sum(0) * (losses > 0)
        return ((losses - term + term.detach()) / counts.clamp(min=1)).mean()

    return loss


case("FocalLoss", (Tensor(WEIGHT),), focal, SEQUENCES, IDS[:, None])
LABELS = np.array([[2, 2, 0], [0, 2, 9], [9, 9, 9], [0, 0, 0]])  # repeated, padded, empty and too long
case("CTCLoss", (1, "mean", True), ctc, normal(5, 4, 3) - 2, LABELS, *np.array([[5, 3, 2, 4], [3, 2, 0, 3]]))
weighted("MultiLabelSoftMarginLoss", ROWS, Q)
weighted("NLLLoss", SEQUENCES, IDS, ignore_index=2)
for reduction in ("mean", "sum", "none"):
    smoothed = {"reduction": reduction, "label_smoothing": 0.2}
    weighted("CrossEntropyLoss", SEQUENCES, IDS, ignore_index=2, **smoothed)
    weighted("CrossEntropyLoss", ROWS, SHARES, **smoothed)
    weighted("CrossEntropyLoss", ROWS[0], np.array(4), **smoothed)

# Their draws are not PyTorch's, so they are checked against their formula. The shape is that of one draw.
DROPOUTS = {"Dropout": (8, 16), "Dropout1d": (8, 16, 1), "Dropout2d": (8, 16, 1, 1)}
DROPOUTS["Dropout3d"] = (8, 16, 1, 1, 1)
