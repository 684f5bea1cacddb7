"""MindSpore's named groups of ranks. Without a job, the ranks are those of the parallel context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.context import _parallel, _settings
from graphcell.ir.primitives.collectives import Ranks
from graphcell.parallel.job import current_job

_BACKENDS = ("mpi", "mccl", "nccl", "hccl")
_WORLD = "world_group"
_WORLD_NAMES = (_WORLD, *[f"{backend}_{_WORLD}" for backend in _BACKENDS])

_groups: dict[str, Ranks] = {}


class GlobalComm:
    """`WORLD_COMM_GROUP` names all ranks. `INITED` says that `init` has run. `CHECK_ENVS` has no effect."""

    WORLD_COMM_GROUP = _WORLD
    INITED = False
    CHECK_ENVS = True


def init(backend_name: str | None = None) -> None:
    """Join the job that started this process, if one did. The back end is MPI under each of its names."""
    if not isinstance(backend_name, str | None):
        raise TypeError(f"backend_name must be a str, got {backend_name!r}.")
    if backend_name not in (None, *_BACKENDS):
        raise RuntimeError(f"There is no back end {backend_name!r}. The names are {', '.join(_BACKENDS)}.")
    current_job()
    GlobalComm.INITED = True


def release() -> None:
    """Undo `init`, and forget the groups. The process stays in its job until it exits."""
    GlobalComm.INITED = False
    _groups.clear()
    _settings.version += 1


def get_rank(group: str = _WORLD) -> int:
    """The position of this process in `group`."""
    _require_init("get_rank")
    return ranks_of(group).members.index(_own_place()[0])


def get_group_size(group: str = _WORLD) -> int:
    """How many ranks `group` has."""
    _require_init("get_group_size")
    return len(_named(group).members)


def get_local_rank(group: str = _WORLD) -> int:
    """The position of this process among the members of `group` that are on its machine."""
    _require_init("get_local_rank")
    return _neighbours(group).index(_own_place()[0])


def get_local_rank_size(group: str = _WORLD) -> int:
    """How many members of `group` are on this machine."""
    _require_init("get_local_rank_size")
    return len(_neighbours(group))


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    """The rank in the job of a group's member."""
    members = _named(group).members
    if group_rank_id not in range(len(members)):
        raise ValueError(f"The group {group!r} has {len(members)} members, so none is {group_rank_id!r}.")
    return members[group_rank_id]


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    """The position in `group` of one of the job's ranks."""
    members = _named(group).members
    if world_rank_id not in members:
        raise ValueError(f"The group {group!r} has the ranks {list(members)}, and not {world_rank_id!r}.")
    return members.index(world_rank_id)


def create_group(group: str, rank_ids: Sequence[int]) -> None:
    """Name some ranks, in the order of their positions. It sends nothing, so only members need call it."""
    _require_init("create_group")
    require_name(group)
    if not isinstance(rank_ids, list | tuple | range) or any(type(rank) is not int for rank in rank_ids):
        raise TypeError(f"rank_ids must be a list of ints, got {rank_ids!r}.")
    size, ranks = _own_place()[1], Ranks(tuple(rank_ids))
    if not rank_ids or len(set(rank_ids)) < len(rank_ids) or not set(rank_ids) <= set(range(size)):
        raise ValueError(f"rank_ids must be different ranks from 0 to {size - 1}, got {rank_ids!r}.")
    if group in _WORLD_NAMES or _groups.setdefault(group, ranks) != ranks:
        raise ValueError(f"There is already a group {group!r}, of the ranks {list(_named(group).members)}.")


def destroy_group(group: str) -> None:
    """Forget a group that `create_group` made."""
    _named(group)
    if group in _WORLD_NAMES:
        raise ValueError("The group of all ranks cannot be destroyed.")
    del _groups[group]
    _settings.version += 1


def ranks_of(group: str) -> Ranks:
    """Of a group that this process is in."""
    ranks, own = _named(group), _own_place()[0]
    if own not in ranks.members:
        raise RuntimeError(f"Rank {own} is not in the group {group!r}, of the ranks {list(ranks.members)}.")
    return ranks


def require_name(group: Any) -> str:
    if not isinstance(group, str):
        raise TypeError(f"A group is named by a str, got {group!r}.")
    return group


def _named(group: str) -> Ranks:
    if require_name(group) in _WORLD_NAMES:
        return Ranks(tuple(range(_own_place()[1])))
    if group not in _groups:
        raise ValueError(f"There is no group {group!r}. The groups are {', '.join([_WORLD, *_groups])}.")
    return _groups[group]


def _own_place() -> tuple[int, int]:
    job = current_job()
    return (job.rank, job.size) if job.size > 1 else (_parallel.global_rank, _parallel.device_num)


def _neighbours(group: str) -> list[int]:
    job = current_job()
    return [rank for rank in ranks_of(group).members if job.size == 1 or rank in job._neighbours]


def _require_init(name: str) -> None:
    if not GlobalComm.INITED:
        raise RuntimeError(f"{name} needs graphcell.communication.init() to be called first.")
