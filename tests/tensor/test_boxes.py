"""The operators of object detection, against loops in NumPy and SciPy."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import graphcell as gc
from graphcell.parallel import plan
from graphcell.tensor.operators.boxes import IOU, BoundingBoxEncode, CropAndResize, ROIAlign

_generator = np.random.default_rng(0)
IMAGES, WHICH = _generator.normal(size=(2, 4, 6, 4)), np.array([1, 0, 0, 1])
ANCHORS, TRUTHS = np.sort(_generator.uniform(-4, 12, (2, 4, 2, 2)), 2).reshape(2, 4, 4)


def overlaps(anchors, truths, mode="iou"):
    def area(low, high):
        return np.maximum(high - low + 1, 0).prod()

    def overlap(a, b):
        both, truth = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])), area(b[:2], b[2:])
        return both / (truth if mode == "iof" else truth + area(a[:2], a[2:]) - both)

    return np.array([[overlap(anchor, truth) for anchor in anchors] for truth in truths])


def codes(anchors, truths):
    old, new = (boxes[:, 2:] - boxes[:, :2] + 1 for boxes in (anchors, truths))
    shift = (truths[:, :2] + new / 2) - (anchors[:, :2] + old / 2)
    return (np.hstack([shift / old, np.log(new / old)]) - 0.1) / 0.5


def point(planes, y, x, margin, outside, order=1):
    if not all(-margin <= at <= size - 1 + margin for at, size in zip((y, x), planes.shape[1:])):
        return np.full(len(planes), outside)
    return np.array([map_coordinates(plane, [[y], [x]], order=order, mode="nearest")[0] for plane in planes])


def pooled(features, rois):
    found = np.zeros((len(rois), features.shape[1], 2, 3))
    for k, (image, left, top, right, bottom) in enumerate(rois):
        for i, j in itertools.product(range(4), range(6)):
            y, x = top + (bottom + 1 - top) * (i + 0.5) / 4, left + (right + 1 - left) * (j + 0.5) / 6
            found[k, :, i // 2, j // 2] += point(features[int(image)], y / 2, x / 2, 1, 0) / 4
    return found


def crops(images, boxes, which, order=1):
    def crop(planes, top, left, bottom, right):
        ys, xs = np.linspace(top, bottom, 3) * 3, np.linspace(left, right, 2) * 5
        return [[point(planes, y, x, 0, 7, order) for x in xs] for y in ys]

    return np.array([crop(images[image].transpose(2, 0, 1), *box) for image, box in zip(which, boxes)])


ROIS, CROPS = (IMAGES, np.column_stack([WHICH, ANCHORS])), (IMAGES, ANCHORS / 10, WHICH)
CASES = {  # the operator, its tensors, its other arguments, the reference, and a strategy
    "iou": (IOU(), (ANCHORS, TRUTHS[:2]), (), overlaps, ((2, 1), (2, 1))),
    "iof": (IOU("iof"), (ANCHORS, TRUTHS), (), lambda *boxes: overlaps(*boxes, "iof"), ((4, 1), (1, 1))),
    "encode": (BoundingBoxEncode([0.1] * 4, [0.5] * 4), (ANCHORS, TRUTHS), (), codes, ((4, 1), (4, 1))),
    "align": (ROIAlign(2, 3, 0.5), ROIS, (), pooled, ((1, 2, 1, 1), (2, 1))),
    "crop": (CropAndResize("bilinear", 7), CROPS, ((3, 2),), crops, ((1, 1, 1, 2), (2, 1), (2,))),
    "nearest": (
        CropAndResize("nearest", 7),
        CROPS,
        ((3, 2),),
        lambda *a: crops(*a, 0),
        ((2, 1, 1, 1), (2, 1), (2,)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_agree_with_the_reference_compiled_and_sharded(name):
    operator, (first, *others), statics, reference, strategy = CASES[name]
    tensors, direction = (
        list(map(gc.Tensor, (first, *others))),
        np.cos(np.arange(first.size)).reshape(first.shape),
    )
    np.testing.assert_allclose(operator(*tensors, *statics).asnumpy(), reference(first, *others), atol=1e-9)

    step = gc.grad(lambda *tensors: (operator(*tensors, *statics) ** 2).sum())
    above, below = ((reference(first + size * direction, *others) ** 2).sum() for size in (1e-6, -1e-6))
    slope = (gc.ms_function(step, strict=True)(*tensors).asnumpy() * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5)

    operator.shard(strategy)
    assert plan(step, *tensors, devices=4, mode="semi_auto_parallel").verify() < 1e-9


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: IOU()(ANCHORS[:, :3], TRUTHS), ValueError, r"shape \(n, 4\)"),
        (lambda: BoundingBoxEncode()(ANCHORS, TRUTHS[:1]), ValueError, "one true box for each anchor"),
        (lambda: ROIAlign(2, 2, 1.0, sample_num=-1), ValueError, "sample_num"),
        (lambda: ROIAlign(2, 2, 1.0)(IMAGES[:1], ROIS[1]), IndexError, "a batch of 1 images"),
        (lambda: CropAndResize()(IMAGES, ANCHORS, WHICH[:2], (2, 2)), ValueError, "one index for each box"),
        (lambda: plan(IOU().shard(((1, 2), (1, 2))), ANCHORS, TRUTHS), RuntimeError, "cannot split"),
    ],
)
def test_misuse_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        action()
