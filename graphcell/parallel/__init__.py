"""Sharding: a traced step and a number of devices go in, and a `Plan` with each device's graph comes out.

`planner` runs the stages. `sites` flattens the graph, `operators` and `strategies` check what the user
asked for, and `ties` and `groups` join sites that share a decision. `propagation` or `search` decides,
`partition` writes the graphs, `cost` prices them and `simulator` runs them.

To run for real, a process joins a `job`, which `processes` can start, and keeps its `slices` of the tensors.
"""

from typing import Any

from graphcell.parallel.algorithm import get_algo_parameters, reset_algo_parameters, set_algo_parameters
from graphcell.parallel.cluster import Cluster
from graphcell.parallel.cost import Collective
from graphcell.parallel.job import Job, current_job
from graphcell.parallel.plans import Plan
from graphcell.parallel.slices import local_slice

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


def __getattr__(name: str) -> Any:
    """These two need the frontend, so they live in a layer above."""
    if name == "plan":
        from graphcell.transforms.planning import plan

        return plan
    if name == "launch":
        from graphcell.transforms.launching import launch

        return launch
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
