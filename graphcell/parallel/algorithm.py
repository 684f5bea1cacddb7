"""The knobs of MindSpore's own search. Only `device_memory_capacity`, the memory limit, has an effect."""

from __future__ import annotations

from numbers import Real
from typing import Any

from graphcell.context import _settings
from graphcell.parallel.cluster import GIB


class Knobs:
    def __init__(self, name: str, **defaults: Any) -> None:
        self._name, self._defaults, self._values = name, defaults, dict(defaults)

    def __reduce__(self) -> str:
        """By its name in this module: a launched function must set the knobs of its process, not a copy."""
        return self._name

    def set(self, **settings: Any) -> None:
        """Change settings by name. If one of them is invalid, none is changed."""
        for key, value in settings.items():
            self.get(key)
            expected = type(self._defaults[key])
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (type(value) is expected or (expected is float and is_number)):
                raise TypeError(f"{key!r} must be a {expected.__name__}, got {value!r}.")
            low, high = _RANGES.get(key, (0, float("inf")))
            if not low <= value <= high:
                raise ValueError(f"{key!r} must be from {low} to {high}, got {value}.")
        self._values.update(settings)
        _settings.version += 1

    def get(self, attr_key: str) -> Any:
        """The present value of one setting."""
        if attr_key not in self._values:
            raise ValueError(f"There is no setting {attr_key!r}. The settings are {', '.join(self._values)}.")
        return self._values[attr_key]

    def reset(self) -> None:
        """Restore the defaults."""
        self.set(**self._defaults)


_RANGES = {"tensor_slice_align_size": (1, 1024), "run_phase": (0, 1), "costmodel_gamma": (0, 1)}
_algorithm = Knobs(
    "_algorithm",
    fully_use_devices=True,
    elementwise_op_strategy_follow=False,
    enable_algo_approxi=False,
    algo_approxi_epsilon=0.1,
    tensor_slice_align_enable=False,
    tensor_slice_align_size=16,
)
cost_model = Knobs(
    "cost_model",
    device_memory_capacity=16.0 * GIB,
    costmodel_alpha=1.0,
    costmodel_beta=400.0,
    costmodel_gamma=0.001,
    costmodel_communi_threshold=2048.0,
    costmodel_communi_const=3072.0,
    costmodel_communi_bias=1024.0,
    run_phase=0,
)


def set_algo_parameters(**settings: Any) -> None:
    """Check and keep the settings of MindSpore's search, such as `fully_use_devices`. They have no effect."""
    _algorithm.set(**settings)


def get_algo_parameters(attr_key: str) -> Any:
    """The present value of one setting of `set_algo_parameters`."""
    return _algorithm.get(attr_key)


def reset_algo_parameters() -> None:
    """Restore the defaults of `set_algo_parameters`."""
    _algorithm.reset()
