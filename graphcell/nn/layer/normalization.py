"""Layers that shift and scale to zero mean and unit variance, and then by `gamma` and `beta`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import functional as F
from graphcell.tensor import operators as P
from graphcell.tensor.tensor import Tensor

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LRN", "LayerNorm", "RMSNorm",
]  # fmt: skip


class _BatchNorm(Cell):
    _axes: ClassVar[str]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.num_features = arguments.integer(self, "num_features", num_features)
        self.eps = arguments.positive(self, "eps", eps)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1, "[]")
        self.affine = arguments.flag(self, "affine", affine)
        if use_batch_statistics is not None:
            arguments.flag(self, "use_batch_statistics", use_batch_statistics)
        self.use_batch_statistics = use_batch_statistics
        formats = ("NCDHW",) * (self._axes == "NCDHW") + ("NCHW", "NHWC")
        is_last = arguments.choice(self, "data_format", data_format, formats) == "NHWC"
        layout = "NHWC" if is_last else "NCHW"

        shape = (self.num_features,)
        self.moving_mean = parameter("moving_mean", moving_mean_init, shape, dtype, trained=False)
        self.moving_variance = parameter("moving_variance", moving_var_init, shape, dtype, trained=False)
        self.gamma = parameter("gamma", gamma_init, shape, dtype, trained=affine)
        self.beta = parameter("beta", beta_init, shape, dtype, trained=affine)
        # The operator's momentum weights the new value, and the layer's the old one.
        self.bn_train = P.BatchNorm(True, self.eps, 1 - self.momentum, layout)
        self.bn_infer = P.BatchNorm(False, self.eps, data_format=layout)

    def construct(self, x: Tensor) -> Tensor:
        x = arguments.as_tensor(x)
        if x.ndim != len(self._axes):
            layout = ", ".join(self._axes)
            raise ValueError(f"{type(self).__name__} needs an input of shape ({layout}), got {x.shape}.")
        from_batch = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        normalize = self.bn_train if from_batch else self.bn_infer
        return normalize(x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for inputs (N, C)."""

    _axes = "NC"


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W): by the batch while training, else by moving averages.

    Training sets moving = momentum·moving + (1 − momentum)·batch, with the biased variance.
    `use_batch_statistics` overrides the training flag. `affine=False` freezes gamma and beta.
    """

    _axes = "NCHW"


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for inputs (N, C, D, H, W)."""

    _axes = "NCDHW"


class RMSNorm(Cell):
    """gamma·x / √(mean(x²) + eps), over the last axes, which have `normalized_shape`."""

    def __init__(
        self, normalized_shape: Any, eps: float = 1e-6, gamma_init: Any = "ones", dtype: DType = float32
    ) -> None:
        super().__init__()
        count = len(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else 1
        self.normalized_shape = arguments.sizes(self, "normalized_shape", normalized_shape, count)
        self.eps = arguments.positive(self, "eps", eps)
        self.gamma = parameter("gamma", gamma_init, self.normalized_shape, dtype)

    def construct(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.gamma, self.eps)[0]

    def extend_repr(self) -> str:
        return f"normalized_shape={self.normalized_shape}, eps={self.eps}"


class LayerNorm(Cell):
    """Normalises over the axes from `begin_norm_axis` on.

    gamma and beta have `normalized_shape`, the shape of the axes from `begin_params_axis` on.
    """

    def __init__(
        self,
        normalized_shape: Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        arguments.instance(self, "normalized_shape", normalized_shape, (tuple, list), "a tuple or a list")
        shape = arguments.sizes(self, "normalized_shape", normalized_shape, len(normalized_shape))
        self.normalized_shape = normalized_shape
        self.begin_norm_axis, self.begin_params_axis = begin_norm_axis, begin_params_axis
        self.epsilon = arguments.positive(self, "epsilon", epsilon)
        self.gamma = parameter("gamma", gamma_init, shape, dtype)
        self.beta = parameter("beta", beta_init, shape, dtype)
        self.layer_norm = P.LayerNorm(begin_norm_axis, begin_params_axis, self.epsilon)

    def construct(self, x: Tensor) -> Tensor:
        return self.layer_norm(x, self.gamma, self.beta)[0]

    def extend_repr(self) -> str:
        return f"normalized_shape={self.normalized_shape}, epsilon={self.epsilon}"


class GroupNorm(Cell):
    """Normalises each of `num_groups` runs of channels in each sample of (N, C, ...)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.num_groups = arguments.integer(self, "num_groups", num_groups)
        self.num_channels = arguments.integer(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: 'num_groups' must divide {num_channels} channels, got {num_groups}."
            )
        self.eps = arguments.positive(self, "eps", eps)
        self.affine = arguments.flag(self, "affine", affine)
        self.gamma = parameter("gamma", gamma_init, (self.num_channels,), dtype, trained=affine)
        self.beta = parameter("beta", beta_init, (self.num_channels,), dtype, trained=affine)

    def construct(self, x: Tensor) -> Tensor:
        if x.shape[1:2] != self.gamma.shape:
            raise ValueError(
                f"{type(self).__name__} needs an input of shape (N, {self.num_channels}, ...), got {x.shape}."
            )
        return F.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)

    def extend_repr(self) -> str:
        return f"num_groups={self.num_groups}, num_channels={self.num_channels}"


class InstanceNorm2d(GroupNorm):
    """Normalises each channel of each sample of (N, C, ...) by its own statistics, training or not.

    So it keeps no moving averages, and `momentum` has no effect.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DType = float32,
    ) -> None:
        self.num_features = arguments.integer(self, "num_features", num_features)
        arguments.number(self, "momentum", momentum, 0, 1, "[]")
        super().__init__(num_features, num_features, eps, affine, gamma_init, beta_init, dtype)


class InstanceNorm1d(InstanceNorm2d):
    """`InstanceNorm2d` for sequences (N, C, L)."""


class InstanceNorm3d(InstanceNorm2d):
    """`InstanceNorm2d` for volumes (N, C, D, H, W)."""


class LRN(Cell):
    """x / (bias + alpha·Σx²)^beta, where the sum is over the channels within `depth_radius` of each."""

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        super().__init__()
        self.lrn = P.LRN(depth_radius, bias, alpha, beta, norm_region)

    def construct(self, x: Tensor) -> Tensor:
        return self.lrn(x)
