import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import graphcell as gc
import graphcell.dataset.transforms.c_transforms as C
import graphcell.dataset.vision.c_transforms as CV
from graphcell import dataset as ds
from graphcell.dataset.vision import Inter
from tests.dataset.samples import PHOTOS, columns, encoded

IMAGE = PHOTOS[0, :6, :9]
CHW = IMAGE.transpose(2, 0, 1)
MEAN, STD = np.float32([1, 2, 3]), np.float32([2, 4, 8])
CASES = {
    "Rescale": (CV.Rescale(0.5, -1), np.float32(IMAGE / 2 - 1)),
    "Normalize": (CV.Normalize([1, 2, 3], (2, 4, 8)), (IMAGE - MEAN) / STD),
    "Normalize CHW": (
        C.Compose([CV.HWC2CHW(), CV.Normalize(MEAN, STD, False)]),
        ((IMAGE - MEAN) / STD).transpose(2, 0, 1),
    ),
    "ToTensor": (CV.ToTensor(), np.float32(CHW) / 255),
    "TypeCast": (C.TypeCast(gc.int32), IMAGE.astype(np.int32)),
    "CenterCrop": (CV.CenterCrop((2, 4)), IMAGE[2:4, 2:6]),
    "CenterCrop, larger": (CV.CenterCrop(8), np.pad(IMAGE[:, :8], [(1, 1), (0, 0), (0, 0)])),
    "Pad": (CV.Pad((1, 2, 3, 4), 7), np.pad(IMAGE, [(2, 4), (1, 3), (0, 0)], constant_values=7)),
    "Pad, reflect": (
        CV.Pad((1, 2), 0, CV.Border.REFLECT),
        np.pad(IMAGE, [(2, 2), (1, 1), (0, 0)], "reflect"),
    ),
    **{
        f"Pad, {border}": (CV.Pad(2, 0, border), np.pad(IMAGE, [(2, 2), (2, 2), (0, 0)], border.name.lower()))
        for border in (CV.Border.EDGE, CV.Border.SYMMETRIC)
    },
    "nearest": (CV.Resize(2, Inter.NEAREST), IMAGE[::3, ::3]),
    "area": (
        CV.Resize(2, Inter.AREA),
        np.asarray(Image.fromarray(IMAGE).resize((3, 2), Image.Resampling.BOX)),
    ),
    "flips": (C.Compose([CV.RandomHorizontalFlip(1), CV.RandomVerticalFlip(0)]), IMAGE[:, ::-1]),
    "whole box": (CV.RandomResizedCrop((6, 9), (1, 1), (1.5, 1.5)), IMAGE),
    "no box fits": (CV.RandomResizedCrop((6, 3), (1, 1), (0.5, 0.5)), IMAGE[:, 3:6]),
    "rotation": (C.Compose([CV.CenterCrop(6), CV.RandomRotation((90, 90))]), np.rot90(IMAGE[:, 1:7])),
    "brightness": (CV.RandomColorAdjust((0.5, 0.5)), IMAGE // 2),
    "grey": (CV.Grayscale(), np.uint8(np.rint(IMAGE @ [[0.299], [0.587], [0.114]]))),
}


@pytest.mark.parametrize("name", CASES)
def test_a_transform_gives_the_same_alone_before_a_batch_and_after_it(name):
    transform, expected = CASES[name]
    source = ds.NumpySlicesDataset(np.array([IMAGE // 2, IMAGE]), shuffle=False)
    np.testing.assert_array_equal(transform(IMAGE.copy()), expected, strict=True)
    for dataset in source.map(transform).batch(2), source.batch(2).map(transform):
        np.testing.assert_array_equal(next(iter(dataset))[0].asnumpy()[1], expected, strict=True)


@pytest.mark.parametrize("size", [(4, 5), (13, 11), (3, 70)])
def test_linear_resizing_interpolates_between_pixel_centres_without_antialiasing(size):
    factors = size[0] / 6, size[1] / 9, 1
    expected = ndimage.zoom(IMAGE.astype(float), factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(CV.Resize(size)(IMAGE.astype(float)), expected, atol=1e-9)
    np.testing.assert_allclose(CV.Resize(size)(IMAGE), expected, atol=0.501)
    np.testing.assert_allclose(CV.Resize(size)(IMAGE[..., 0]), expected[..., 0], atol=0.501)


def test_cubic_resizing_has_opencvs_weights_and_does_not_wrap_round():
    edge, halve = np.uint8([[0, 0, 0, 255, 255, 255, 255, 255]]), CV.Resize((1, 4), Inter.BICUBIC)
    # Half way between pixels the weights are -3/32, 19/32, 19/32 and -3/32.
    assert halve(edge / 255).tolist() == [[0, 0.5, 1, 1]]
    assert halve(np.roll(edge, 1)).tolist() == [[128, 0, 255, 255]]


def test_random_transforms_cover_their_ranges_independently():
    ds.config.set_seed(0)
    grid = np.arange(1, 5, dtype=np.uint8).reshape(2, 2, 1)
    source = ds.NumpySlicesDataset(np.array([grid] * 2000))

    def shares(*transforms):
        dataset = source
        for transform in transforms:
            dataset = dataset.map(transform)
        return np.bincount(np.array(columns(dataset.batch(500))[0])[:, :, 0, 0].ravel(), minlength=5) / 2000

    flips = shares(CV.RandomHorizontalFlip(), CV.RandomVerticalFlip(0.2))
    np.testing.assert_allclose(flips, [0, 0.4, 0.4, 0.1, 0.1], atol=0.03)
    np.testing.assert_allclose(shares(CV.RandomCrop(1, (1, 0, 0, 0))), [1 / 3] + [1 / 6] * 4, atol=0.03)
    source = source.take(500)
    boxes = 4 * shares(CV.RandomResizedCrop(1, (0.25, 0.25), (1, 1)))
    np.testing.assert_allclose(boxes, [0] + [0.25] * 4, atol=0.06)


def test_hue_turns_red_to_green_and_labels_become_one_hot():
    assert CV.RandomColorAdjust(hue=(1 / 3, 1 / 3))(np.uint8([[[255, 0, 0]]])).tolist() == [[[0, 255, 0]]]
    assert C.OneHot(3)(1).tolist() == [0, 1, 0] and C.OneHot(2, 0.5)(1).tolist() == [0.25, 0.75]


def test_every_kind_of_image_decodes_to_rgb():
    grey = IMAGE[..., 0]
    for image in (
        grey,
        grey.astype(np.uint16) * 257,
        Image.fromarray(grey).convert("P"),
        Image.fromarray(grey).convert("LA"),
    ):
        assert np.array_equal(CV.Decode()(encoded(image)), np.dstack([grey] * 3))
    source = ds.GeneratorDataset([encoded(IMAGE)])
    turned = source.map([CV.Decode(to_pil=True), lambda image: image.rotate(180)])
    assert columns(turned) == [[IMAGE[::-1, ::-1].tolist()]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CV.Resize(4)(np.zeros(99, np.uint8)), "Decode the file's bytes first"),
        (lambda: CV.Resize((1, 2, 3)), "'size'"),
        (lambda: CV.Decode()(IMAGE), "a file's bytes"),
        (lambda: CV.Normalize(MEAN, STD)(CHW), "is_hwc=True .* 9 channels"),
        (lambda: CV.Normalize([0], [0]), "'std'"),
        (lambda: CV.RandomCrop(7)(IMAGE), r"\(7, 7\) from \(6, 9\)"),
        (lambda: CV.RandomHorizontalFlip(2), "'prob'"),
        (lambda: CV.RandomResizedCrop(4, (1, 0.5)), "'scale'"),
        (lambda: CV.Grayscale()(IMAGE / 255), "uint8"),
        (lambda: CV.Resize(2, Inter.AREA)(IMAGE / 255), "Inter.AREA needs a uint8"),
        (lambda: CV.Pad(1, (1, 2))(IMAGE), "one number or 3"),
        (lambda: CV.Decode(rgb=False), "'rgb'"),
        (lambda: C.OneHot(3)(3), "label 3"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
