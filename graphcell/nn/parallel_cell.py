"""The part of `Cell` that concerns several devices. It imports the planner only once that is needed."""

from __future__ import annotations

import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from graphcell.context import PYNATIVE_MODE, ParallelMode, _parallel, _settings
from graphcell.frontend.dispatch import current
from graphcell.frontend.errors import FallbackError
from graphcell.ir.autodiff import active_tapes
from graphcell.ir.primitives.operators import recording, recording_operators
from graphcell.nn.reporting import warn
from graphcell.parallel.job import current_job, require_matching_context
from graphcell.tensor.boundary import Boundary
from graphcell.tensor.random import _global_stream

_WHOLE_CALL = "A strategy file needs a call that compiles whole."
_warned_at = [-1]  # the version of the context
_called: weakref.WeakValueDictionary[tuple[int, int], ParallelCell] = weakref.WeakValueDictionary()


class ParallelCell:
    """A base class of `Cell`."""

    phase = "train"
    _auto_parallel = False
    _shard_boundary: Boundary | None = None

    if TYPE_CHECKING:

        def cells_and_names(self) -> Any: ...
        def get_parameters(self) -> Any: ...
        def _call_compiled(
            self, args: tuple[Any, ...], kwargs: dict[str, Any], is_entry: bool = False, strict: bool = False
        ) -> Any: ...

    def set_auto_parallel(self) -> Self:
        """Have the automatic parallel modes read this net's strategies, and partition it."""
        self._auto_parallel = True
        _settings.version += 1
        return self

    def shard(self, in_axes: Any, out_axes: Any, device: str = "Ascend", level: int = 0) -> Self:
        """Fix the layouts of the inputs and outputs, which then spread inwards. None is data parallel.

        `device` and `level` tune MindSpore's search, and have no effect.
        """
        if _settings.mode != PYNATIVE_MODE or not _parallel.is_automatic:
            raise AssertionError(
                "shard needs PYNATIVE_MODE, and the parallel mode semi_auto_parallel or auto_parallel."
            )
        if not isinstance(device, str) or not isinstance(level, int):
            raise TypeError(
                f"shard needs a str for `device` and an int for `level`, got {device!r} and {level!r}."
            )
        self._shard_boundary = Boundary(in_axes, out_axes)
        return self

    def compile(self, *inputs: Any, **named: Any) -> None:
        """Parse a call and check its strategies, and run nothing."""
        from graphcell.transforms.executor import _cell_graph_executor

        _cell_graph_executor.compile(self, *inputs, phase=self.phase, **named)

    @property
    def parameter_layout_dict(self) -> dict[str, tuple[Any, ...]]:
        """The layout of each Parameter and input, from the last `compile`."""
        from graphcell.transforms.executor import _cell_graph_executor

        return _cell_graph_executor.layouts(self)

    @property
    def _reads_strategies(self) -> bool:
        return any(
            cell._auto_parallel or cell._shard_boundary is not None for _, cell in self.cells_and_names()
        )

    def _is_distributed(self) -> bool:
        """Whether a plan runs this call."""
        if _parallel.parallel_mode == ParallelMode.STAND_ALONE or recording.enabled or current.eager:
            return False
        require_matching_context()
        if _parallel.device_num == 1:
            return False
        if not _parallel.is_automatic:
            _check_context()
            self._start_from_equal_weights()
            return False
        return self._shard_boundary is not None or any(
            cell._auto_parallel for _, cell in self.cells_and_names()
        )

    def _is_first_call_in_job(self) -> bool:
        if current_job().size == 1 or _called.get((id(self), _settings.version)) is self:
            return False
        _called[id(self), _settings.version] = self
        return True

    def _start_from_equal_weights(self) -> None:
        """Only a Cell that trains may communicate here: one rank alone may call any other."""
        is_wanted = _parallel.parallel_mode == ParallelMode.DATA_PARALLEL or _parallel.parameter_broadcast
        if is_wanted and self._is_first_call_in_job():
            if any(hasattr(cell, "param_groups") for _, cell in self.cells_and_names()):
                from graphcell.transforms.distribution import agree_on

                agree_on(each for each in self.get_parameters() if not each.layerwise_parallel)

    def _call_distributed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from graphcell.transforms import distribution, parameter_slices, shares

        _check_context()
        # Only then are all of the operators and their Parameters in one graph.
        must_compile_whole = bool(_parallel.strategy_ckpt_load_file or _parallel.strategy_ckpt_save_file)
        if must_compile_whole and active_tapes():
            raise RuntimeError(f"{_WHOLE_CALL} Take the gradient inside the sharded Cell.")
        parameter_slices.restore(self)
        if self._is_first_call_in_job():  # Python may read these, where the call falls back
            distribution.agree_on([*self.get_parameters(), _global_stream])
        takes_shares = self._shard_boundary is None or self._auto_parallel
        try:
            with (shares.whole_inputs if takes_shares else nullcontext)((args, kwargs)) as (args, kwargs):
                with recording_operators():
                    return self._call_compiled(args, kwargs, strict=must_compile_whole)
        except FallbackError as error:
            if must_compile_whole:
                error.add_note(_WHOLE_CALL)
            raise


def _check_context() -> None:
    """Refuses what cannot be honoured, and warns once of what a user might not expect."""
    from graphcell.transforms.executor import require_supported_context

    require_supported_context()
    if _warned_at[0] == _settings.version:
        return
    _warned_at[0] = _settings.version
    if current_job().size == 1:
        warn(
            f"device_num is {_parallel.device_num}, but this is a single process. Every rank runs in "
            "the simulator, each fed the same data: this checks the numbers, and saves no time or memory."
        )
    if _parallel.enable_parallel_optimizer and not _parallel.is_automatic:
        warn(
            f"In {_parallel.parallel_mode} mode each rank keeps the whole optimizer state. To shard it, as "
            "enable_parallel_optimizer asks, use semi_auto_parallel mode."
        )
