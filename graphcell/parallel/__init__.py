"""Sharding: a traced step and a number of devices go in, and a `Plan` with each device's graph comes out.

`planner` runs the stages. `sites` flattens the graph, `operators` and `strategies` check what the user
asked for, and `ties` and `groups` join sites that share a decision. `propagation` or `search` decides,
`partition` writes the graphs, `cost` prices them and `simulator` runs them.

To run for real, a process joins a `job`, which `processes` can start, and keeps its `slices` of the tensors.
"""

import typing as _typing

from graphcell.late import on_first_use as _on_first_use
from graphcell.parallel.algorithm import get_algo_parameters, reset_algo_parameters, set_algo_parameters
from graphcell.parallel.cluster import Cluster
from graphcell.parallel.job import Job, current_job
from graphcell.parallel.slices import local_slice

if _typing.TYPE_CHECKING:
    from graphcell.parallel.cost import Collective
    from graphcell.parallel.plans import Plan

    launch: _typing.Callable[..., list[_typing.Any]]
    plan: _typing.Callable[..., Plan]
else:
    __getattr__ = _on_first_use(
        __name__,
        {"Collective": "parallel.cost", "Plan": "parallel.plans"}
        | {"launch": "transforms.launching", "plan": "transforms.planning"},  # these need the frontend
    )

__all__ = [
    "Cluster",
    "Collective",
    "Job",
    "Plan",
    "current_job",
    "get_algo_parameters",
    "launch",
    "local_slice",
    "plan",
    "reset_algo_parameters",
    "set_algo_parameters",
]
