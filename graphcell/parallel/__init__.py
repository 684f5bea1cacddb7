"""Sharding: a traced step and a number of devices go in, and a `Plan` with each device's graph comes out.

`planner` runs the stages. `sites` flattens the graph, `operators` and `strategies` check what the user
asked for, and `ties` and `groups` join sites that share a decision. `propagation` or `search` decides,
`partition` writes the graphs, `cost` prices them and `simulator` runs them.
"""

from typing import Any

from graphcell.parallel.algorithm import get_algo_parameters, reset_algo_parameters, set_algo_parameters
from graphcell.parallel.cluster import Cluster
from graphcell.parallel.cost import Collective
from graphcell.parallel.plans import Plan

__all__ = [
    "Cluster",
    "Collective",
    "Plan",
    "get_algo_parameters",
    "plan",
    "reset_algo_parameters",
    "set_algo_parameters",
]


def __getattr__(name: str) -> Any:
    if name != "plan":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from graphcell.transforms.planning import plan  # it parses, so it lives in a layer above

    return plan
