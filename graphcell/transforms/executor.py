"""Compile-only checks under the parallel context: MindSpore's `_cell_graph_executor`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphcell.context import ParallelMode, _parallel, _settings
from graphcell.frontend.cache import without_collection
from graphcell.parallel.algorithm import cost_model
from graphcell.parallel.device_matrix import matrix_and_maps
from graphcell.parallel.layout import local_type
from graphcell.parallel.planner import make_plan
from graphcell.parallel.plans import Plan
from graphcell.parallel.program import Options, Program
from graphcell.transforms import parameter_slices
from graphcell.transforms.planning import traced
from graphcell.transforms.shares import whole_placeholders
from graphcell.transforms.trees import tensors_in


def require_supported_context() -> None:
    """Raises `RuntimeError` for settings that contradict each other, or ask for what graphcell lacks."""
    settings = _parallel
    is_alone = settings.parallel_mode == ParallelMode.STAND_ALONE
    if settings.global_rank >= settings.device_num and not is_alone:
        raise RuntimeError(
            f"global_rank is {settings.global_rank}, but there are only {settings.device_num} devices."
        )
    for key in ("pipeline_stages", "grad_accumulation_step"):
        if getattr(settings, key) != 1:
            raise RuntimeError(
                f"{key}={getattr(settings, key)} is not supported: a step runs once, on all devices."
            )
    if settings.group_ckpt_save_file:
        raise RuntimeError("group_ckpt_save_file is not supported. A plan's `collectives` list their groups.")
    if settings.dataset_strategy != "data_parallel" and not (settings.is_automatic or is_alone):
        raise RuntimeError(
            f"{settings.parallel_mode} mode cannot use the dataset strategy {settings.dataset_strategy!r}. "
            "Use semi_auto_parallel or auto_parallel."
        )
    if settings.device_num % settings.optimizer_weight_shard_size:
        raise RuntimeError(
            f"optimizer_weight_shard_size={settings.optimizer_weight_shard_size} "
            f"must divide the {settings.device_num} devices."
        )


def plan_in_context(program: Program) -> Plan:
    """The plan that the parallel context asks for, which must be in an automatic mode."""
    settings, mode = _parallel, _parallel.parallel_mode
    if mode == ParallelMode.AUTO_PARALLEL and (
        settings.sharding_propagation or settings.search_mode == "sharding_propagation"
    ):
        mode = "sharding_propagation"
    shards = (
        settings.optimizer_weight_shard_size
        if settings.optimizer_weight_shard_size > 0
        else settings.device_num
    )
    options = Options(
        settings.device_num,
        mode,
        memory_limit=cost_model.get("device_memory_capacity") if mode == ParallelMode.AUTO_PARALLEL else None,
        rank=settings.global_rank,
        dataset_strategy=settings.dataset_strategy if program.columns else None,
        optimizer_shards=shards if settings.enable_parallel_optimizer else 1,
        optimizer_threshold=settings.parallel_optimizer_config["parallel_optimizer_threshold"] * 1024,
        fp32_sync=settings.gradient_fp32_sync,
        strategy_file=settings.strategy_ckpt_load_file or None,
    )
    plan = make_plan(program, options)
    if settings.strategy_ckpt_save_file:
        plan.save_strategies(settings.strategy_ckpt_save_file)
    return plan


@dataclass
class _Compilations:
    """What is kept of one net's compilations. It does not refer to the net."""

    phases: dict[Any, str] = field(default_factory=dict)
    strategies: dict[str, dict[str, list[list[int]]]] = field(default_factory=dict)
    layouts: dict[str, tuple[Any, ...]] = field(default_factory=dict)


class CellGraphExecutor:
    def __init__(self) -> None:
        self._nets: weakref.WeakKeyDictionary[Any, _Compilations] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> str:
        return "_cell_graph_executor"

    def compile(
        self,
        obj: Any,
        *args: Any,
        phase: str = "predict",
        do_convert: bool = True,
        auto_parallel_mode: bool = False,
        **kwargs: Any,
    ) -> tuple[str, bool]:
        """Parse, differentiate and partition a call, and run nothing. Shapes are those of whole tensors.

        Returns a name for the compilation, and whether it is new. With `auto_parallel_mode`, the net's
        Parameters become this rank's slices. `do_convert` has no effect.
        """
        if not callable(obj):
            raise TypeError(f"Only a Cell or a function can be compiled, not {obj!r}.")
        require_supported_context()
        is_sharded = _parallel.is_automatic and (
            auto_parallel_mode or getattr(obj, "_reads_strategies", False)
        )
        with without_collection():
            program = traced(obj, args, kwargs)
            plan = plan_in_context(program) if is_sharded else None
        kept = self._nets.setdefault(obj, _Compilations())
        kept.strategies.pop(phase, None)
        strategies = plan.strategies if plan else {}
        kept.strategies[phase] = {name: [list(row) for row in rows] for name, rows in strategies.items()}
        kept.layouts = _layout_dict(plan) if plan else {}
        if plan and auto_parallel_mode and hasattr(obj, "get_parameters"):
            _keep_slices(obj, plan)
        key = (phase, _settings.version, *[tensor._value.type for tensor in tensors_in((args, kwargs))])
        is_new = key not in kept.phases
        return kept.phases.setdefault(key, f"{phase}.{len(kept.phases)}"), is_new

    def _get_shard_strategy(self, obj: Any) -> dict[str, list[list[int]]]:
        """Each operator's strategy, from the compilation for `obj.phase`, or else from the last one."""
        if obj not in self._nets:
            raise RuntimeError(f"This {type(obj).__name__} has no strategies yet. Compile it first.")
        strategies = self._nets[obj].strategies
        return strategies.get(getattr(obj, "phase", ""), next(reversed(strategies.values())))

    def layouts(self, obj: Any) -> dict[str, tuple[Any, ...]]:
        return self._nets[obj].layouts if obj in self._nets else {}


def layouts_for_shares(net: Any, shares: Sequence[Any]) -> dict[str, tuple[Any, ...]]:
    """The `parameter_layout_dict` of the call that each rank makes with such inputs. Nothing runs."""
    if not _parallel.is_automatic:
        raise RuntimeError(
            f"{_parallel.parallel_mode} mode has no layouts. Use semi_auto_parallel or auto_parallel."
        )
    net.compile(*whole_placeholders(tuple(shares)))
    return _cell_graph_executor.layouts(net)


def _layout_dict(plan: Plan) -> dict[str, tuple[Any, ...]]:
    """MindSpore's tuples: device matrix, tensor map, slice shape, 0, True, and the optimizer's group."""
    found, grouping = {}, plan._grouping
    for input, site, stored in zip(plan._program.inputs, grouping.network.inputs, plan._own.inputs):
        flow = site.outputs[0]
        if not (input.is_parameter or input.is_argument):
            continue
        readers = [reader for reader, _ in flow.uses if not reader.recipe][:1]
        beside = [
            axis for reader in readers for axes in plan._choices[grouping.group_of[reader]] for axis in axes
        ]
        layout = grouping.layout(flow, plan._base_choices)
        shards = stored.slices // layout.slices
        matrix, (tensor_map,) = matrix_and_maps([layout], plan.devices, tuple(beside))
        group = f"{shards} replicas" if shards > 1 else ""
        found[input.name] = (matrix, tensor_map, list(local_type(flow.type, layout).shape), 0, True, group)
    return found


def _keep_slices(net: Any, plan: Plan) -> None:
    layouts = {
        input.name: layout
        for input, layout in zip(plan._program.inputs, plan._own.inputs)
        if input.is_parameter
    }
    parameter_slices.restore(net)
    for parameter in net.parameters_dict().values():
        if parameter.name in layouts:
            parameter_slices.keep_slice(parameter, layouts[parameter.name], _parallel.global_rank)


_cell_graph_executor = CellGraphExecutor()
