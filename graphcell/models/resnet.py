"""ResNet: convolutions in residual blocks, for classifying images."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from graphcell import nn
from graphcell.ir.values import NDArray
from graphcell.models import resnet_formats
from graphcell.models.checkpoints import Checkpoint, Naming
from graphcell.models.photos import INTERPOLATIONS, prepared
from graphcell.models.pretrained import MOST_LAYERS, Config, Pretrained
from graphcell.nn import arguments
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import HeNormal
from graphcell.tensor.tensor import Tensor


@dataclass(frozen=True)
class ResNetConfig(Config):
    """The options of `ResNet`. The defaults are those of ResNet-18 on ImageNet.

    Stage i has `depths[i]` blocks that give `widths[i]` channels. A block has two 3×3 convolutions, or with a
    `bottleneck` one, in `groups`, between two 1×1 that narrow it by that factor. The options from
    `image_size` on are for `ResNet.preprocess`. `labels` names the classes, if the checkpoint does.
    """

    depths: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    bottleneck: int | None = None
    groups: int = 1
    stem_width: int = 64
    in_channels: int = 3
    num_classes: int = 1000
    labels: tuple[str, ...] | None = None
    image_size: int = 224
    crop_fraction: float = 0.875
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    _fixed = resnet_formats.FIXED
    _without_effect = resnet_formats.WITHOUT_EFFECT

    def __post_init__(self) -> None:
        for name in ("depths", "widths", "mean", "std"):
            given = arguments.instance(self, name, getattr(self, name), (tuple, list), "a tuple")
            object.__setattr__(self, name, tuple(given))
        if not 0 < len(self.depths) == len(self.widths):
            raise ValueError(
                f"ResNetConfig needs a width for each depth, got {self.widths} and {self.depths}."
            )
        arguments.sizes(self, "widths", self.widths, len(self.widths))
        blocks = sum(arguments.sizes(self, "depths", self.depths, len(self.depths)))
        arguments.number(self, "depths", blocks, 1, MOST_LAYERS, "[]")
        self._require_sizes("groups", "stem_width", "in_channels", "num_classes", "image_size")
        if self.bottleneck is not None:
            self._require_sizes("bottleneck")
        elif self.groups != 1:
            raise ValueError("ResNetConfig: only a block with a 'bottleneck' has 'groups'.")
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise ValueError(f"ResNetConfig has {len(self.labels)} 'labels' for {self.num_classes} classes.")
        arguments.number(self, "crop_fraction", self.crop_fraction, 0, 1, "(]")
        chosen = arguments.choice(self, "interpolation", self.interpolation, INTERPOLATIONS)
        object.__setattr__(self, "interpolation", chosen)

    @classmethod
    def _options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return resnet_formats.options_of(checkpoint)

    @classmethod
    def _read(cls, checkpoint: Checkpoint, changes: Mapping[str, Any]) -> Self:
        return super()._read(checkpoint, {"labels": None, **changes} if "num_classes" in changes else changes)


class ConvNorm(nn.Cell):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        init = HeNormal(mode="fan_out", nonlinearity="relu")
        self.conv = nn.Conv2d(
            inputs, outputs, kernel, stride, "pad", kernel // 2, group=groups, weight_init=init
        )
        self.norm = nn.BatchNorm2d(outputs)

    def construct(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class ResidualBlock(nn.Cell):
    def __init__(self, config: ResNetConfig, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        if config.bottleneck is None:
            layers = [ConvNorm(inputs, outputs, 3, stride), ConvNorm(outputs, outputs, 3)]
        else:
            inner = outputs // config.bottleneck
            middle = ConvNorm(inner, inner, 3, stride, config.groups)
            layers = [ConvNorm(inputs, inner, 1), middle, ConvNorm(inner, outputs, 1)]
        self.layers = nn.CellList(layers)
        self.shortcut = None if (inputs, stride) == (outputs, 1) else ConvNorm(inputs, outputs, 1, stride)

    def construct(self, x: Tensor) -> Tensor:
        first, *others = self.layers
        y = first(x)
        for layer in others:
            y = layer(F.relu(y))
        return F.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(Pretrained):
    """The ResNet image classifier. It loads the checkpoints of `timm` and of `transformers`.

    `from_pretrained(name, num_classes=n)` gives a new last layer with random weights, to be fine-tuned.
    """

    _config_class = ResNetConfig
    _naming = Naming(resnet_formats.RENAMED, unused=r".*\.num_batches_tracked")
    _head_option = "num_classes"

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__(config)
        self.stem = ConvNorm(config.in_channels, config.stem_width, 7, stride=2)
        self.pool = nn.MaxPool2d(3, stride=2, pad_mode="pad", padding=1)
        self.stages, inputs = nn.SequentialCell(), config.stem_width
        for depth, width in zip(config.depths, config.widths):
            first = ResidualBlock(config, inputs, width, stride=2 if len(self.stages) else 1)
            others = [ResidualBlock(config, width, width, stride=1) for _ in range(depth - 1)]
            self.stages.append(nn.SequentialCell([first, *others]))
            inputs = width
        self.classifier = nn.Dense(inputs, config.num_classes)

    def construct(self, images: Tensor) -> Tensor:
        """The logits (batch, num_classes) of `images` (batch, in_channels, height, width)."""
        return self.classifier(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        """What the last layer is given: (batch, widths[-1])."""
        return self.stages(self.pool(F.relu(self.stem(images)))).mean((2, 3))

    def preprocess(self, image: Any) -> NDArray:
        """A photo as the weights expect it: resized, cropped and normalised, (3, image_size, image_size).

        `image` is a file's name, a PIL image, or an array of uint8 with the channels last.
        """
        config = self.config
        if not config.in_channels == len(config.mean) == len(config.std) == 3:
            raise ValueError(
                "preprocess gives RGB, so it needs 3 'in_channels', and a mean and std for each."
            )
        return prepared(
            image, config.image_size, config.crop_fraction, config.interpolation, config.mean, config.std
        )
