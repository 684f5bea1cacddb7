import dataclasses
import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from graphcell import Tensor, models
from tests.models import tiny
from tests.models.references import publish

OPTIONS = {"model_type": "resnet", "depths": [1, 1], "hidden_sizes": [8, 16], "embedding_size": 8}


def patches(x, size, stride):
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def reference(images):
    """The logits, and the weights that were made up on the way, as `transformers` names them."""
    generator, weights = np.random.default_rng(0), {}

    def new(name, *shape, low=-0.5):
        weights[name] = generator.uniform(low, low + 1, shape).astype(np.float32)
        return weights[name]

    def layer(x, name, channels, size, stride=1):
        kernel = new(f"resnet.{name}.convolution.weight", channels, x.shape[1], size, size)
        y = np.einsum("nchwij,ocij->nhwo", patches(x, size, stride), kernel)
        norm = f"resnet.{name}.normalization"
        y = (y - new(f"{norm}.running_mean", channels)) / np.sqrt(
            new(f"{norm}.running_var", channels, low=1) + 1e-5
        )
        return (y * new(f"{norm}.weight", channels, low=0.5) + new(f"{norm}.bias", channels)).transpose(
            0, 3, 1, 2
        )

    x = patches(layer(images, "embedder.embedder", 8, 7, 2).clip(0), 3, 2).max((4, 5))
    for stage, width in enumerate([8, 16]):
        block = f"encoder.stages.{stage}.layers.0"
        y = layer(x, f"{block}.layer.0", width // 4, 1).clip(0)
        y = layer(y, f"{block}.layer.1", width // 4, 3, stage + 1).clip(0)
        y = layer(y, f"{block}.layer.2", width, 1)
        x = (y + (layer(x, f"{block}.shortcut", width, 1, 2) if stage else x)).clip(0)
    return x.mean((2, 3)) @ new("classifier.1.weight", 2, 16).T + new("classifier.1.bias", 2), weights


def test_logits_follow_the_formula_and_the_head_can_be_replaced(tmp_path):
    images = np.random.default_rng(1).normal(size=(2, 3, 21, 18)).astype(np.float32)
    expected, weights = reference(images)
    net = models.ResNet.from_pretrained(publish(tmp_path, OPTIONS, weights))
    np.testing.assert_allclose(net(Tensor(images)).asnumpy(), expected, rtol=1e-4, atol=1e-5)
    tuned = models.ResNet.from_pretrained(tmp_path, num_classes=7)
    assert (tuned.classifier.weight.shape, tuned.config.labels) == ((7, 16), None)


def test_a_config_of_timm_names_the_architecture_and_the_preprocessing(tmp_path):
    def read(**options):
        (tmp_path / "config.json").write_text(json.dumps(options))
        return models.ResNetConfig.from_pretrained(tmp_path)

    photos = {"input_size": [3, 176, 176], "crop_pct": 0.95, "tag": "a1"}
    config = read(architecture="resnext50_32x4d", pretrained_cfg=photos)
    assert (config.image_size, config.crop_fraction) == (176, 0.95)
    assert sum(parameter.size for parameter in models.ResNet(config).trainable_params()) == 25_028_904
    with pytest.raises(NotImplementedError, match="resnet50d"):
        read(architecture="resnet50d")
    with pytest.raises(NotImplementedError, match="global_pool='max'"):
        read(architecture="resnet50", global_pool="max")


def test_a_photo_is_turned_upright_cropped_and_normalised(tmp_path):
    net = models.ResNet(dataclasses.replace(tiny.RESNET, crop_fraction=1.0))
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    expected = ((pixels[:, 4:20] / 255 - net.config.mean) / net.config.std).transpose(2, 0, 1)
    np.testing.assert_allclose(net.preprocess(pixels), expected, atol=1e-6)
    (exif := Image.Exif())[0x0112] = 6  # the camera was turned
    Image.fromarray(np.rot90(pixels)).convert("RGBA").save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_allclose(net.preprocess(tmp_path / "photo.png"), expected, atol=1e-6)
    grey = pixels[..., 0]
    np.testing.assert_array_equal(
        net.preprocess(Image.fromarray(grey * np.uint16(257))), net.preprocess(grey)
    )
    with pytest.raises(TypeError, match="float64"):
        net.preprocess(pixels / 255)
