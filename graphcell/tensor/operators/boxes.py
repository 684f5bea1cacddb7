"""Operators of object detection, on boxes and on the parts of images that they cover."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as ir
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.reductions import reduce_sum
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Value
from graphcell.tensor import shaping
from graphcell.tensor.arguments import to_choice, to_float, to_int, to_ints
from graphcell.tensor.arithmetic import add, as_floats, clip, divide, maximum, minimum, multiply, where
from graphcell.tensor.operands import common_dtype, common_shape, stretched, value_of
from graphcell.tensor.positions import integers, require_within
from graphcell.tensor.primitive import Primitive

__all__ = ["IOU", "BoundingBoxEncode", "CropAndResize", "ROIAlign"]


def _columns(boxes: Value, count: int = 4) -> tuple[Value, ...]:
    if boxes.ndim != 2 or boxes.shape[1] != count:
        raise ValueError(f"boxes must have the shape (n, {count}), got {boxes.shape}")
    return shaping.unstack(ir.cast(boxes, dtypes.accumulator(boxes.dtype)), 1)


def _sides(left: Value, top: Value, right: Value, bottom: Value) -> tuple[Value, Value]:
    """Both ends count, as they name pixels."""
    return right - left + 1, bottom - top + 1


class IOU(Primitive):
    """The overlap of n anchors and m true boxes (x0, y0, x1, y1), as a matrix (m, n).

    It is divided by their union, or with the `mode` "iof" by the true box.
    """

    def __init__(self, mode: str = "iou") -> None:
        self.mode = to_choice(mode, "mode", "iou", "iof")

    def _apply(self, anchor_boxes: Any, gt_boxes: Any) -> Value:
        (anchors,), (truths,) = as_floats(anchor_boxes), as_floats(gt_boxes)
        across = [shaping.expand_dims(column, 0) for column in _columns(anchors)]
        down = [shaping.expand_dims(column, 1) for column in _columns(truths)]
        width, height = _sides(*map(maximum, across[:2], down[:2]), *map(minimum, across[2:], down[2:]))
        overlap, whole = maximum(width, 0) * maximum(height, 0), multiply(*_sides(*down))
        if self.mode == "iou":
            whole = add(whole, multiply(*_sides(*across))) - overlap
        return ir.cast(divide(overlap, whole + 1e-10), common_dtype(anchors, truths))


class BoundingBoxEncode(Primitive):
    """For each anchor (x0, y0, x1, y1), the shift of its centre and the log of its scale to its true box."""

    def __init__(
        self, means: Sequence[float] = (0.0, 0.0, 0.0, 0.0), stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)
    ) -> None:
        for name, numbers in {"means": means, "stds": stds}.items():
            if not isinstance(numbers, tuple | list) or len(numbers) != 4:
                raise ValueError(f"{name} must be 4 numbers, got {numbers!r}")
        self.means = tuple(to_float(mean, "means") for mean in means)
        self.stds = tuple(to_float(std, "stds") for std in stds)

    def _apply(self, anchor_box: Any, groundtruth_box: Any) -> Value:
        if value_of(anchor_box).shape != value_of(groundtruth_box).shape:
            raise ValueError("needs one true box for each anchor")
        anchors, truths = as_floats(anchor_box, groundtruth_box)
        old, new = _columns(anchors), _columns(truths)
        shifts = [
            (new[k] + new[k + 2] - old[k] - old[k + 2]) / 2 / side for k, side in enumerate(_sides(*old))
        ]
        scales = [ir.log(after / before) for before, after in zip(_sides(*old), _sides(*new))]
        codes = [(code - mean) / std for code, mean, std in zip(shifts + scales, self.means, self.stds)]
        return ir.cast(shaping.stack(codes, 1), anchors.dtype)


def _spaced(start: Value, length: Value, fractions: Any) -> Value:
    """For each box, the positions at these `fractions` of its side."""
    steps = multiply(shaping.expand_dims(length, 1), value_of(np.asarray(fractions), length.dtype))
    return add(shaping.expand_dims(start, 1), steps)


def _sampled(
    images: Value, which: Value, ys: Value, xs: Value, margin: float, outside: float, rounds: bool = False
) -> Value:
    """Interpolates images (N, H, W, C) on each box's grid of `ys` and `xs`, to give (boxes, ys, xs, C).

    A position up to `margin` beyond the outer pixels reads the edge, and one further out gives `outside`.
    """
    count, height, width, _ = images.shape
    require_within(which, 0, count, f"a batch of {count} images")
    images, ys, xs = (ir.cast(each, common_dtype(images, ys)) for each in (images, ys, xs))
    shape = common_shape([(*ys.shape, 1), (xs.shape[0], 1, xs.shape[1])])
    grids = [stretched(shaping.expand_dims(each, axis), shape) for each, axis in ((ys, 2), (xs, 1))]
    image = stretched(reshaped(ir.cast(which, dtypes.int64), (*which.shape, 1, 1)), shape)
    y, x = (clip(grid, 0, size - 1) for grid, size in zip(grids, (height, width)))
    is_inside = (ir.abs_(grids[0] - y) <= margin) & (ir.abs_(grids[1] - x) <= margin)
    if rounds:
        y, x = ir.floor(y + 0.5), ir.floor(x + 0.5)

    def pixel(row: Value, column: Value) -> Value:
        return gather(images, image, ir.cast(row, dtypes.int64), ir.cast(column, dtypes.int64), axis=0)

    def between(low: Value, high: Value, position: Value) -> Value:
        return low + multiply(high - low, shaping.expand_dims(position - ir.floor(position), 3))

    above, below = (
        between(pixel(row, ir.floor(x)), pixel(row, -ir.floor(-x)), x) for row in (ir.floor(y), -ir.floor(-y))
    )
    return where(shaping.expand_dims(is_inside, 3), between(above, below, y), outside)


def _images(x: Any) -> Value:
    (images,) = as_floats(x)
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise ValueError(f"needs images with 4 dimensions and some pixels, got the shape {images.shape}")
    return images


class ROIAlign(Primitive):
    """Pools each region (image, x0, y0, x1, y1) of features (N, C, H, W) to a fixed size.

    Each cell is the mean of `sample_num` squared interpolated points. With `roi_end_mode` 1, a region
    includes the pixels at x1 and y1.
    """

    def __init__(
        self,
        pooled_height: int,
        pooled_width: int,
        spatial_scale: float,
        sample_num: int = 2,
        roi_end_mode: int = 1,
    ) -> None:
        self.pooled_height = to_int(pooled_height, "pooled_height", minimum=1)
        self.pooled_width = to_int(pooled_width, "pooled_width", minimum=1)
        self.spatial_scale = to_float(spatial_scale, "spatial_scale")
        self.sample_num = to_int(sample_num, "sample_num", minimum=1)
        self.roi_end_mode = to_int(roi_end_mode, "roi_end_mode")
        if roi_end_mode not in (0, 1):
            raise ValueError(f"roi_end_mode must be 0 or 1, got {roi_end_mode}")

    def _apply(self, features: Any, rois: Any) -> Value:
        images, samples = _images(features), self.sample_num
        which, left, top, right, bottom = _columns(ir.stop_gradient(as_floats(rois)[0]), 5)

        def points(start: Value, end: Value, cells: int) -> Value:
            length = (end + self.roi_end_mode - start) * self.spatial_scale
            fractions = (np.arange(cells * samples) + 0.5) / (cells * samples)
            return _spaced(
                start * self.spatial_scale, length if self.roi_end_mode else maximum(length, 1), fractions
            )

        ys, xs = points(top, bottom, self.pooled_height), points(left, right, self.pooled_width)
        found = _sampled(shaping.transpose(images, (0, 2, 3, 1)), ir.cast(which, dtypes.int64), ys, xs, 1, 0)
        cells = (found.shape[0], self.pooled_height, samples, self.pooled_width, samples, found.shape[3])
        means = reduce_sum(reshaped(found, cells), axes=(2, 4)) / samples**2
        return ir.cast(shaping.transpose(means, (0, 3, 1, 2)), images.dtype)


class CropAndResize(Primitive):
    """Cuts boxes (y0, x0, y1, x1), in fractions of the sides, from images (N, H, W, C), and resizes them.

    The `method` is "bilinear" or "nearest". A point outside its image gets `extrapolation_value`.
    """

    def __init__(self, method: str = "bilinear", extrapolation_value: float = 0.0) -> None:
        self.method = to_choice(method, "method", "bilinear", "nearest")
        self.extrapolation_value = to_float(extrapolation_value, "extrapolation_value")

    def _apply(self, x: Any, boxes: Any, box_index: Any, crop_size: Any) -> Value:
        images, which, sizes = _images(x), integers(box_index), to_ints(crop_size, "crop_size", minimum=1)
        top, left, bottom, right = _columns(as_floats(boxes)[0])
        if len(sizes) != 2 or which.shape != top.shape:
            raise ValueError("needs one index for each box, and a crop_size of (height, width)")

        def points(start: Value, end: Value, pixels: int, count: int) -> Value:
            fractions = np.linspace(0, 1, count) if count > 1 else [0.5]
            return _spaced(start, end - start, fractions) * (pixels - 1)

        ys, xs = (
            points(top, bottom, images.shape[1], sizes[0]),
            points(left, right, images.shape[2], sizes[1]),
        )
        return _sampled(images, which, ys, xs, 0, self.extrapolation_value, self.method == "nearest")
