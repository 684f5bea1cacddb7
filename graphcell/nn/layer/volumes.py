"""Convolution and pooling of volumes (N, C, D, H, W), built on the operators for images."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer import weights
from graphcell.nn.layer.conv import Geometry
from graphcell.nn.layer.pooling import AdaptiveAvgPool2d, AdaptiveMaxPool2d, AvgPool2d, MaxPool2d
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.functional.convolutions import transposed_shape
from graphcell.tensor.tensor import Tensor

__all__ = ["AdaptiveAvgPool3d", "AdaptiveMaxPool3d", "AvgPool3d", "Conv3d", "Conv3dTranspose", "MaxPool3d"]


def _as_volume(owner: Cell, volumes: Any) -> Tensor:
    x = arguments.as_tensor(volumes)
    if x.ndim != 5:
        raise ValueError(f"{type(owner).__name__} needs an input of shape (N, C, D, H, W), got {x.shape}.")
    return x


class _Convolution(Geometry):
    """The planes of a volume join the batch, and the kernel's planes join the channels."""

    _operator: ClassVar[type]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        geometry = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(3, in_channels, out_channels, *geometry)
        self.has_bias = arguments.flag(self, "has_bias", has_bias)
        self.weight = weights.weight(weight_init, (*self._weight_channels(), *self.kernel_size), dtype)
        self.bias = weights.bias(bias_init, self.out_channels, dtype) if has_bias else None
        self._reach = (self.kernel_size[0] - 1) * self.dilation[0] + 1  # of the kernel, in depth
        self.over_planes = self._operator(
            self.weight.shape[0],
            self.kernel_size[1:],
            pad_mode=self.pad_mode,
            pad=self._pads[2:],
            stride=self.stride[1:],
            dilation=self.dilation[1:],
            group=self.group,
        )

    def _weight_channels(self) -> tuple[int, int]:
        raise NotImplementedError

    def _checked(self, volumes: Any) -> Tensor:
        x = _as_volume(self, volumes)
        if x.shape[1] != self.in_channels:
            raise ValueError(f"{type(self).__name__} needs {self.in_channels} channels, got {x.shape}.")
        return x

    def _taps(self, steps: int) -> list[slice]:
        """For each plane of the kernel, the planes that it meets in that many steps."""
        stride, starts = self.stride[0], range(0, self._reach, self.dilation[0])
        return [slice(start, start + (steps - 1) * stride + 1, stride) for start in starts]

    def _biased(self, x: Tensor) -> Tensor:
        return x if self.bias is None else x + self.bias.reshape(-1, 1, 1, 1)


class Conv3d(_Convolution):
    """`Conv2d` for volumes. `weight` is (out_channels, in_channels / group, d, h, w).

    `padding` is one int, one for each axis, or (front, back, top, bottom, left, right).
    """

    _operator = P.Conv2D

    def _weight_channels(self) -> tuple[int, int]:
        return self.out_channels, self.in_channels // self.group

    def construct(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        (front, back), stride = self._pads[:2], self.stride[0]
        if self.pad_mode == "same":
            missing = max((x.shape[2] - 1) // stride * stride + self._reach - x.shape[2], 0)
            front, back = missing // 2, missing - missing // 2
        steps = (front + x.shape[2] + back - self._reach) // stride + 1
        if steps < 1:
            raise ValueError(f"Conv3d: a kernel that is {self._reach} deep does not fit in {x.shape}.")
        planes = F.pad(x, (0, 0, 0, 0, front, back)).swapaxes(1, 2)
        stacked = F.stack([planes[:, tap] for tap in self._taps(steps)], 3)
        images = _joined(_joined(stacked, 2), 0)
        y = self.over_planes(images, _joined(self.weight, 1))
        return self._biased(y.unflatten(0, (x.shape[0], steps)).swapaxes(1, 2))


class Conv3dTranspose(_Convolution):
    """`Conv2dTranspose` for volumes. `weight` is (in_channels, out_channels / group, d, h, w)."""

    _operator = P.Conv2DTranspose

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        output_padding: Any = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        geometry = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(in_channels, out_channels, *geometry, has_bias, weight_init, bias_init, dtype)
        self.output_padding = extra = arguments.sizes(self, "output_padding", output_padding, 3, least=0)
        if any(added >= (step if self.pad_mode == "pad" else 1) for added, step in zip(extra, self.stride)):
            raise ValueError(
                f"output_padding needs pad_mode='pad', and must be below the stride, got {extra}."
            )

    def _weight_channels(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels // self.group

    def construct(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        batch, steps, thickness = x.shape[0], x.shape[2], self.kernel_size[0]
        images, channels = _joined(x.swapaxes(1, 2), 0), self.out_channels * thickness
        shape = transposed_shape(images.shape, self.over_planes, channels, self.output_padding[1:])
        parts = self.over_planes(images, _joined(self.weight, 1), shape)
        parts = parts.reshape(batch, steps, self.out_channels, thickness, *shape[2:]).swapaxes(1, 2)

        covered = (steps - 1) * self.stride[0] + self._reach
        y = F.zeros((batch, self.out_channels, covered, *shape[2:]), parts.dtype)
        for index, tap in enumerate(self._taps(steps)):
            y[:, :, tap] = y[:, :, tap] + parts[:, :, :, index]
        front, back = self._cropped()
        return self._biased(F.pad(y, (0, 0, 0, 0, -front, -back)))

    def _cropped(self) -> tuple[int, int]:
        """The planes to take off the front and the back. A negative number adds some."""
        if self.pad_mode == "pad":
            return self._pads[0], self._pads[1] - self.output_padding[0]
        overlap = self._reach - self.stride[0]
        if overlap < 0 or self.pad_mode == "valid":
            return 0, min(overlap, 0)
        return overlap // 2, overlap - overlap // 2


def _joined(x: Tensor, axis: int) -> Tensor:
    """`axis` and the next one as one."""
    return F.flatten(x, start_dim=axis, end_dim=axis + 1)


class _Pool(Cell):
    """Pools each plane, and then the depth at each pixel."""

    planes: Cell
    depth: Cell

    def _split(self, name: str, value: Any, least: int = 1) -> list[dict[str, Any]]:
        """An argument as `planes` takes it, and as `depth` does."""
        deep, *flat = arguments.sizes(self, name, value, 3, least)
        return [{name: flat}, {name: (deep, least)}]

    def _windows(self, kernel_size: Any, stride: Any, padding: Any) -> list[dict[str, Any]]:
        strides = self._split("stride", kernel_size if stride is None else stride)
        sizes, pads = self._split("kernel_size", kernel_size), self._split("padding", padding, least=0)
        return [size | step | pad for size, step, pad in zip(sizes, strides, pads)]

    def construct(self, x: Tensor) -> Tensor:
        x = _as_volume(self, x)
        flat = self.planes(_joined(x, 1)).unflatten(1, x.shape[1:3])
        return self.depth(_joined(flat, 3)).unflatten(3, flat.shape[3:])


class MaxPool3d(_Pool):
    """`MaxPool2d` for volumes (N, C, D, H, W)."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.planes, self.depth = [
            MaxPool2d(**window, **gaps, pad_mode=pad_mode, ceil_mode=ceil_mode)
            for window, gaps in zip(
                self._windows(kernel_size, stride, padding), self._split("dilation", dilation)
            )
        ]


class AvgPool3d(_Pool):
    """`AvgPool2d` for volumes (N, C, D, H, W). As in MindSpore, `count_include_pad` applies to "same" too."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        mode = arguments.choice(self, "pad_mode", pad_mode, ("valid", "same", "pad"))
        if divisor_override is None and count_include_pad and mode == "same":
            divisor_override = math.prod(arguments.sizes(self, "kernel_size", kernel_size, 3))
        flat, deep = self._windows(kernel_size, stride, padding)
        edges: dict[str, Any] = {
            "pad_mode": mode,
            "ceil_mode": ceil_mode,
            "count_include_pad": count_include_pad,
        }
        self.planes = AvgPool2d(**flat, **edges, divisor_override=divisor_override)
        self.depth = AvgPool2d(**deep, **edges, divisor_override=None if divisor_override is None else 1)


class _AdaptivePool(_Pool):
    _layer: ClassVar[type]

    def __init__(self, output_size: Any) -> None:
        super().__init__()
        sizes = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * 3
        if len(sizes) != 3:
            raise ValueError(f"{type(self).__name__}: 'output_size' must be an int or 3 ints, not {sizes}")
        self.planes, self.depth = self._layer(sizes[1:]), self._layer((sizes[0], None))


class AdaptiveAvgPool3d(_AdaptivePool):
    """`AdaptiveAvgPool2d` for volumes (N, C, D, H, W)."""

    _layer = AdaptiveAvgPool2d


class AdaptiveMaxPool3d(_AdaptivePool):
    """`AdaptiveMaxPool2d` for volumes (N, C, D, H, W)."""

    _layer = AdaptiveMaxPool2d
