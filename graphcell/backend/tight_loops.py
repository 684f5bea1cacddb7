"""Makes one kernel of a loop whose steps are so small that calling them would take most of its time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphcell.backend.arena import MemoryPlan
from graphcell.backend.loops.expressions import Load
from graphcell.backend.loops.kernels import Choice, Loops, Repetition, Stage, Store
from graphcell.backend.lowering.fusion import inner_axis, outer_axis
from graphcell.backend.schedule import Branch, Copy, Launch, Loop, Schedule, Step, walk

_MOST_WORK = 1 << 14  # of one trip, in additions
_MOST_STEPS = 32


def fuse_tight_loops(schedule: Schedule, plan: MemoryPlan) -> Schedule:
    """The loop stays, around a kernel that makes many trips, so that Ctrl-C can still stop it."""

    def fused(steps: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            if isinstance(step, Branch):
                result.append(Branch(step.flag, fused(step.then), fused(step.otherwise)))
            elif not isinstance(step, Loop):
                result.append(step)
            elif _is_tight(trip := [*step.body, *step.test]):
                site = next(inner.site for inner in walk(trip) if isinstance(inner, Launch))
                launch = Launch(Repetition(_parts(trip, plan), step.flag), site)
                result += [*step.test, Loop([], step.flag, [launch])]
            else:
                result.append(Loop(fused(step.test), step.flag, fused(step.body)))
        return result

    return replace(schedule, steps=fused(schedule.steps))


def _is_tight(trip: Sequence[Step]) -> bool:
    steps = [step for step in walk(trip) if not isinstance(step, Branch)]
    launches = [step for step in steps if isinstance(step, Launch) and isinstance(step.kernel, Loops)]
    copies = [step for step in steps if isinstance(step, Copy)]
    work = sum(launch.kernel.work for launch in launches) + sum(copy.source.size for copy in copies)
    return (
        len(launches) + len(copies) == len(steps) and 0 < len(launches) <= _MOST_STEPS and work <= _MOST_WORK
    )


def _parts(steps: Sequence[Step], plan: MemoryPlan) -> tuple[Loops | Choice, ...]:
    parts: list[Loops | Choice] = []
    for step in steps:
        match step:
            case Launch(Loops() as kernel):
                parts.append(kernel)
            case Branch(flag, then, otherwise):
                parts.append(Choice(flag, _parts(then, plan), _parts(otherwise, plan)))
            case Copy(source, target) if source.size and plan.owner(source) is not plan.owner(target):
                axis = outer_axis(source.size)
                store = Store(target, axis.position, Load(source, axis.position))
                parts.append(Loops(axis, inner_axis(1), (Stage((store,)),)))
    return tuple(parts)
