"""Settings for the whole process, as in MindSpore. They are read when a compiled function is called."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

__all__ = [
    "GRAPH_MODE",
    "PYNATIVE_MODE",
    "ParallelMode",
    "get_auto_parallel_context",
    "get_context",
    "reset_auto_parallel_context",
    "set_auto_parallel_context",
    "set_context",
    "set_device",
]

GRAPH_MODE = 0
PYNATIVE_MODE = 1


@dataclass
class _Settings:
    mode: int = GRAPH_MODE
    device_target: str = "CPU"
    device_id: int = 0
    max_device_memory: str = "1024GB"  # of each GPU
    strict: bool = False
    max_call_depth: int = 1000
    save_graphs: bool = False
    save_graphs_path: str = "."
    grad_for_scalar: bool = False
    # A bprop's results are always checked.
    check_bprop: bool = False
    # These only tune MindSpore's speed or naming, and have no effect here.
    enable_graph_kernel: bool = False
    graph_kernel_flags: str = ""
    enable_compile_cache: bool = False
    enable_auto_mixed_precision: bool = False
    enable_sparse: bool = False
    reserve_class_name_in_scope: bool = True
    env_config_path: str = ""
    compile_cache_path: str = ""
    enable_reduce_precision: bool = True
    pynative_synchronize: bool = False
    auto_tune_mode: str = "NO_TUNE"
    variable_memory_max_size: str = "0"
    mempool_block_size: str = "1GB"
    memory_optimize_level: str = "O0"
    jit_config: dict[str, Any] = field(default_factory=dict)

    # Not a setting: compiled code is cached under it, and it grows when that code may be out of date.
    version = 0


_settings = _Settings()
_DEFAULTS = asdict(_settings)
_READ_AT_EACH_CALL = ("mode", "strict")
_gpu_checks: list[Callable[[int], None]] = []  # from the layer that knows the devices


def set_context(**settings: Any) -> None:
    """Change settings by name. If one of them is invalid, none is changed.

    | Setting | Default | Meaning |
    |---|---|---|
    | `mode` | `GRAPH_MODE` | In `PYNATIVE_MODE`, only what is under `jit` compiles. |
    | `device_target`, `device_id` | `"CPU"`, 0 | Where tensors without a place of their own are computed. |
    | `max_device_memory` | `"1024GB"` | The most that is allocated on each GPU. |
    | `strict` | False | Code that would need fallback raises `FallbackError`. |
    | `max_call_depth` | 1000 | How deeply calls are inlined. |
    | `save_graphs`, `save_graphs_path` | False, `"."` | Write each graph as text, and where. |
    | `grad_for_scalar` | False | Python numbers among the arguments get gradients too. |

    These are accepted and have no effect: `auto_tune_mode`, `check_bprop` (results are always checked),
    `compile_cache_path`, `enable_auto_mixed_precision`, `enable_compile_cache`, `enable_graph_kernel`,
    `enable_reduce_precision`, `enable_sparse`, `env_config_path`, `graph_kernel_flags`, `jit_config`,
    `memory_optimize_level`, `mempool_block_size`, `pynative_synchronize`, `reserve_class_name_in_scope` and
    `variable_memory_max_size`.
    """
    settings = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in settings.items()}
    for key, value in settings.items():
        _validate(key, value)
    target, index = (settings.get(key, getattr(_settings, key)) for key in ("device_target", "device_id"))
    if target == "GPU":
        for require_gpu in _gpu_checks:
            require_gpu(index)
    _update(_settings, settings)


def get_context(attr_key: str) -> Any:
    """The present value of one setting."""
    _require_known(attr_key)
    return getattr(_settings, attr_key)


def set_device(device_target: str, device_id: int | None = None) -> None:
    """The 2.x spelling of `set_context(device_target=..., device_id=...)`."""
    set_context(device_target=device_target, device_id=0 if device_id is None else device_id)


def _update(target: Any, settings: dict[str, Any]) -> None:
    if any(getattr(target, key) != settings[key] for key in settings if key not in _READ_AT_EACH_CALL):
        _settings.version += 1
    vars(target).update(settings)


def _require_known(key: str) -> None:
    if key not in _DEFAULTS:
        raise ValueError(f"There is no context setting {key!r}. The settings are {', '.join(_DEFAULTS)}.")


def _validate(key: str, value: Any) -> None:
    _require_known(key)
    expected = type(_DEFAULTS[key])
    if type(value) is not expected:
        raise TypeError(f"The context setting {key!r} must be a {expected.__name__}, got {value!r}.")
    if key == "mode" and value not in (GRAPH_MODE, PYNATIVE_MODE):
        raise ValueError(f"'mode' must be GRAPH_MODE (0) or PYNATIVE_MODE (1), got {value}.")
    if key == "device_target" and value not in ("CPU", "GPU"):
        raise ValueError(f"graphcell has no back end for device_target={value!r}. Use 'CPU' or 'GPU'.")
    if key == "device_id" and value < 0:
        raise ValueError(f"'device_id' cannot be negative, got {value}.")
    if key == "max_device_memory" and not re.fullmatch(r"[0-9]+(\.[0-9]+)?GB", value):
        raise ValueError(f"'max_device_memory' must be like '3.5GB', got {value!r}.")
    if key == "max_call_depth" and value < 1:
        raise ValueError(f"'max_call_depth' must be at least 1, got {value}.")


# ---------------------------------------------------------------- parallel settings


class ParallelMode:
    """The values of the `parallel_mode` setting."""

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST = [STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL]


@dataclass
class _ParallelSettings:
    parallel_mode: str = ParallelMode.STAND_ALONE
    device_num: int = 1
    global_rank: int = 0
    search_mode: str = "dynamic_programming"
    sharding_propagation: bool = False
    full_batch: bool = False
    dataset_strategy: Any = "data_parallel"
    gradients_mean: bool = False
    gradient_fp32_sync: bool = True
    enable_parallel_optimizer: bool = False
    parallel_optimizer_config: dict[str, Any] = field(
        default_factory=lambda: {"gradient_accumulation_shard": True, "parallel_optimizer_threshold": 64}
    )
    optimizer_weight_shard_size: int = -1
    strategy_ckpt_save_file: str = ""
    strategy_ckpt_load_file: str = ""
    # Any value but the default is refused when a net is compiled.
    pipeline_stages: int = 1
    grad_accumulation_step: int = 1
    group_ckpt_save_file: str = ""
    # For hybrid_parallel. The other modes always start from rank 0's weights.
    parameter_broadcast: bool = False
    # No effect: a plan gives the single-device result.
    loss_repeated_mean: bool = True
    optimizer_weight_shard_aggregated_save: bool = False
    # No effect: these tune MindSpore's messages.
    enable_alltoall: bool = False
    all_reduce_fusion_config: list[int] = field(default_factory=list)
    comm_fusion: dict[str, Any] = field(default_factory=dict)
    communi_parallel_mode: str = "all_group_parallel"

    @property
    def is_automatic(self) -> bool:
        return self.parallel_mode in (ParallelMode.SEMI_AUTO_PARALLEL, ParallelMode.AUTO_PARALLEL)


_parallel = _ParallelSettings()
_PARALLEL_DEFAULTS = asdict(_parallel)
_ALIASES = {"auto_parallel_search_mode": "search_mode"}
_CHOICES = {
    "parallel_mode": ParallelMode.MODE_LIST,
    "search_mode": ["dynamic_programming", "recursive_programming", "sharding_propagation"],
    "dataset_strategy": ["data_parallel", "full_batch"],
    "communi_parallel_mode": ["all_group_parallel", "same_server_group_parallel", "no_group_parallel"],
}
_RANGES = {
    "device_num": (1, 4096),
    "global_rank": (0, 4095),
    "pipeline_stages": (1, 4096),
    "grad_accumulation_step": (1, 2**31),
    "optimizer_weight_shard_size": (1, 4096),
    "parallel_optimizer_threshold": (0, 2**63),
}
_FUSION_MODES = {
    "allreduce": ("auto", "size", "index"),
    "allgather": ("auto", "size"),
    "reducescatter": ("auto", "size"),
}


def set_auto_parallel_context(**settings: Any) -> None:
    """Change parallel settings by name. If one of them is invalid, none is changed."""
    changes = {_parallel_key(key): copy.deepcopy(value) for key, value in settings.items()}
    for key, value in changes.items():
        _validate_parallel(key, value)
        if isinstance(value, dict):
            changes[key] = getattr(_parallel, key) | value
    # The two spell one choice.
    if "dataset_strategy" in changes:
        whole = changes["dataset_strategy"] == "full_batch"
        if changes.get("full_batch") and not whole:
            raise ValueError(f"full_batch=True contradicts dataset_strategy={changes['dataset_strategy']!r}.")
        changes["full_batch"] = whole
    elif changes.get("full_batch", _parallel.full_batch) != _parallel.full_batch:
        changes["dataset_strategy"] = "full_batch" if changes["full_batch"] else "data_parallel"
    _update(_parallel, changes)


def get_auto_parallel_context(attr_key: str) -> Any:
    """The present value of one parallel setting."""
    return copy.deepcopy(getattr(_parallel, _parallel_key(attr_key)))


def reset_auto_parallel_context() -> None:
    """Restore the defaults of the parallel settings."""
    _update(_parallel, copy.deepcopy(_PARALLEL_DEFAULTS))


def _parallel_key(key: str) -> str:
    key = _ALIASES.get(key, key)
    if key not in _PARALLEL_DEFAULTS:
        known = ", ".join(_PARALLEL_DEFAULTS)
        raise ValueError(f"There is no parallel setting {key!r}. The settings are {known}.")
    return key


def _validate_parallel(key: str, value: Any, defaults: dict[str, Any] = _PARALLEL_DEFAULTS) -> None:
    if key == "dataset_strategy" and isinstance(value, tuple):
        if not all(isinstance(row, tuple) and all(type(count) is int for count in row) for row in value):
            raise TypeError(f"'dataset_strategy' must hold one tuple of ints per input, got {value!r}.")
        return
    expected = type(defaults[key])
    if type(value) is not expected:
        raise TypeError(f"The parallel setting {key!r} must be a {expected.__name__}, got {value!r}.")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise ValueError(f"{key!r} must be one of {', '.join(_CHOICES[key])}, got {value!r}.")
    if key in _RANGES and value != defaults[key] and not _RANGES[key][0] <= value <= _RANGES[key][1]:
        raise ValueError(f"{key!r} must be from {_RANGES[key][0]} to {_RANGES[key][1]}, got {value}.")
    if key == "all_reduce_fusion_config" and not all(type(index) is int for index in value):
        raise TypeError(f"{key!r} must be a list of ints, got {value!r}.")
    if key == "parallel_optimizer_config":
        for name, item in value.items():
            if name not in defaults[key]:
                raise ValueError(f"{key!r} has no key {name!r}. Its keys are {', '.join(defaults[key])}.")
            _validate_parallel(name, item, defaults[key])
    if key == "comm_fusion":
        for name, item in value.items():
            _validate_fusion(name, item)


def _validate_fusion(name: str, fusion: Any) -> None:
    if name not in _FUSION_MODES:
        raise KeyError(f"'comm_fusion' has no key {name!r}. Its keys are {', '.join(_FUSION_MODES)}.")
    if not isinstance(fusion, dict):
        raise TypeError(f"comm_fusion[{name!r}] must be a dict, got {fusion!r}.")
    if set(fusion) != {"mode", "config"} or fusion["mode"] not in _FUSION_MODES[name]:
        modes = ", ".join(_FUSION_MODES[name])
        raise KeyError(f"comm_fusion[{name!r}] needs a 'config' and a 'mode' ({modes}), got {fusion!r}.")
