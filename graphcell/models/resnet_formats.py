"""Translates the two ways in which ResNets are published: `timm`'s and that of `transformers`."""

from __future__ import annotations

from typing import Any

from graphcell.models.checkpoints import Checkpoint
from graphcell.models.photos import INTERPOLATIONS
from graphcell.models.pretrained import labels_in

_WIDE = (256, 512, 1024, 2048)
_ARCHITECTURES: dict[str, dict[str, Any]] = {
    "resnet18": {"depths": (2, 2, 2, 2)},
    "resnet34": {"depths": (3, 4, 6, 3)},
    "resnet26": {"depths": (2, 2, 2, 2), "widths": _WIDE, "bottleneck": 4},
    "resnet50": {"depths": (3, 4, 6, 3), "widths": _WIDE, "bottleneck": 4},
    "resnet101": {"depths": (3, 4, 23, 3), "widths": _WIDE, "bottleneck": 4},
    "resnet152": {"depths": (3, 8, 36, 3), "widths": _WIDE, "bottleneck": 4},
    "wide_resnet50_2": {"depths": (3, 4, 6, 3), "widths": _WIDE, "bottleneck": 2},
    "wide_resnet101_2": {"depths": (3, 4, 23, 3), "widths": _WIDE, "bottleneck": 2},
    "resnext50_32x4d": {"depths": (3, 4, 6, 3), "widths": _WIDE, "bottleneck": 2, "groups": 32},
}

FIXED = {
    "model_type": "resnet",
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "global_pool": "avg",
    "model_args": {},
    "crop_mode": "center",
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "rescale_factor": 1 / 255,
}
WITHOUT_EFFECT = (
    "num_features", "label_descriptions", "out_features", "out_indices", "stage_names",
    "feature_extractor_type", "image_processor_type",
)  # fmt: skip

_PART = {"conv": "conv", "bn": "norm"}
RENAMED = [
    # timm, which counts from 1
    (r"^(conv|bn)1\.", lambda found: f"stem.{_PART[found[1]]}."),
    (r"^layer(\d)", lambda found: f"stages.{int(found[1]) - 1}"),
    (r"\.(conv|bn)(\d)\.", lambda found: f".layers.{int(found[2]) - 1}.{_PART[found[1]]}."),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"^fc\.", "classifier."),
    # transformers
    (r"^(resnet\.)?embedder\.embedder", "stem"),
    (r"^(?:resnet\.)?encoder\.stages\.(\d+)\.layers", r"stages.\1"),
    (r"\.layer\.", ".layers."),
    ("convolution", "conv"),
    ("normalization", "norm"),
    (r"^classifier\.1", "classifier"),
]


def options_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """The options under the names of `ResNetConfig`. Those that it lacks keep their own."""
    options = checkpoint.json("config.json")
    if "architecture" in options:
        return _from_timm(checkpoint, options)
    if options.get("model_type") != "resnet":
        return {"model_type": options.get("model_type") or "unknown"}
    return _from_transformers(checkpoint, options)


def _renamed(options: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in options.items()}


def _from_timm(checkpoint: Checkpoint, options: dict[str, Any]) -> dict[str, Any]:
    architecture = str(options.pop("architecture"))
    if architecture not in _ARCHITECTURES:
        raise NotImplementedError(
            f"{checkpoint.name} is a {architecture}, and ResNet implements only {', '.join(_ARCHITECTURES)}."
        )
    match options.pop("pretrained_cfg", {}):
        case {"input_size": [channels, height, width], **photos} if height == width:
            read = ("crop_pct", "crop_mode", "interpolation", "mean", "std")
            options |= {name: photos[name] for name in read if name in photos}
            options |= {"in_channels": channels, "image_size": height}
        case other if other:
            raise NotImplementedError(f"The pretrained_cfg of {checkpoint.name} needs a square input_size.")
    return _ARCHITECTURES[architecture] | _renamed(options, crop_pct="crop_fraction", label_names="labels")


def _from_transformers(checkpoint: Checkpoint, options: dict[str, Any]) -> dict[str, Any]:
    kind, labels = options.pop("layer_type", "bottleneck"), labels_in(options)
    if kind not in ("basic", "bottleneck"):
        raise NotImplementedError(f"{checkpoint.name} has layer_type={kind!r}, which is not implemented.")
    options = {"depths": (3, 4, 6, 3), "hidden_sizes": _WIDE} | options
    options |= {"bottleneck": None if kind == "basic" else 4, "labels": labels, "num_classes": len(labels)}
    if checkpoint.find("preprocessor_config.json"):
        options |= checkpoint.json("preprocessor_config.json")
        size, resample = options.pop("size", 224), options.pop("resample", 3)
        options["image_size"] = size.get("shortest_edge") if isinstance(size, dict) else size
        options["interpolation"] = INTERPOLATIONS[resample] if resample in range(4) else str(resample)
    return _renamed(
        options,
        hidden_sizes="widths",
        embedding_size="stem_width",
        num_channels="in_channels",
        crop_pct="crop_fraction",
        image_mean="mean",
        image_std="std",
    )
