"""Settings for the whole process, as in MindSpore. They are read when a compiled function is called."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

__all__ = ["GRAPH_MODE", "PYNATIVE_MODE", "get_context", "set_context", "set_device"]

GRAPH_MODE = 0
PYNATIVE_MODE = 1


@dataclass
class _Settings:
    mode: int = GRAPH_MODE
    device_target: str = "CPU"
    device_id: int = 0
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
    max_device_memory: str = "1024GB"


_settings = _Settings()
_DEFAULTS = asdict(_settings)


def set_context(**settings: Any) -> None:
    """Change settings by name. If one of them is invalid, none is changed."""
    for key, value in settings.items():
        _validate(key, value)
    vars(_settings).update(settings)


def get_context(attr_key: str) -> Any:
    """The present value of one setting."""
    _require_known(attr_key)
    return getattr(_settings, attr_key)


def set_device(device_target: str, device_id: int = 0) -> None:
    """The 2.x spelling of `set_context(device_target=..., device_id=...)`."""
    set_context(device_target=device_target, device_id=device_id)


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
    if key == "device_target" and value != "CPU":
        raise ValueError(f"graphcell has no back end for device_target={value!r}. Use 'CPU'.")
    if key == "device_id" and value < 0:
        raise ValueError(f"'device_id' cannot be negative, got {value}.")
    if key == "max_call_depth" and value < 1:
        raise ValueError(f"'max_call_depth' must be at least 1, got {value}.")
