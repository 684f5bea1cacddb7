"""Which traced tensors are the same object, when a branch or a loop decides that.

After `y = a if t else b`, y is a new box that *is* a or b at run time. So it carries a run-time number,
its identity, and the static set of *roots* that it may be. Writes, `is` and results use the identity;
where nothing does, it is dead code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphcell.frontend.heap import Heap
from graphcell.frontend.trace import Trace
from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import copy, eq, select
from graphcell.ir.primitives.sources import filled
from graphcell.ir.primitives.views import broadcast_to
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor.box import Box

INDEX = TensorType(dtypes.int64)
Roots = frozenset[int]


def fresh(trace: Trace, count: int = 1) -> int:
    """The first of `count` identities that nothing has yet."""
    trace.last_identity += count
    return trace.last_identity - count + 1


def reserve_for_loop(trace: Trace) -> int:
    """A loop's own root, and after it room to rename its tensors, which its inner loops must see as older."""
    return fresh(trace, 2**24)


def is_joined(box: Box) -> bool:
    return "_identity" in vars(box)


def static_identity(trace: Trace, box: Box) -> int:
    """Negative for an outside tensor, which is older than any loop."""
    if id(box) not in trace.identities:
        trace.identities[id(box)] = box, fresh(trace) * (-1 if id(box) in trace.world.twins else 1)
    return trace.identities[id(box)][1]


def roots_of(trace: Trace, box: Box) -> Roots:
    return vars(box)["_roots"] if is_joined(box) else frozenset({static_identity(trace, box)})


def identity_of(trace: Trace, box: Box) -> Value:
    return vars(box)["_identity"] if is_joined(box) else filled(INDEX, static_identity(trace, box))


def mark_joined(box: Box, identity: Value, roots: Roots) -> None:
    vars(box).update(_identity=identity, _roots=roots)


def unmark(box: Box) -> None:
    del vars(box)["_identity"], vars(box)["_roots"]


def may_be_same(trace: Trace, a: Box, b: Box) -> bool:
    either_joined = is_joined(a) or is_joined(b)
    alike = a._value.type is b._value.type and type(a) is type(b)
    return either_joined and alike and not roots_of(trace, a).isdisjoint(roots_of(trace, b))


def is_same(trace: Trace, a: Box, b: Box) -> bool | Value:
    if a is b or not may_be_same(trace, a, b):
        return a is b
    return eq(identity_of(trace, a), identity_of(trace, b))


def is_chosen(trace: Trace, box: Box) -> bool:
    """Whether the box is the result of a choice, or may be what another box has chosen."""
    if is_joined(box) or id(box) not in trace.identities:
        return is_joined(box)
    return any(may_be_same(trace, box, other) for other in Heap(trace).boxes())


def write_through(trace: Trace, written: Any) -> None:
    """Repeat a write on every other box that is the written one at run time."""
    if not is_joined(written) and id(written) not in trace.identities:
        return
    for other in Heap(trace).boxes():
        if other is not written and not isinstance(same := is_same(trace, written, other), bool):
            other._value = select(broadcast_to(same, other._value.shape), copy(written._value), other._value)
            other._value.boxed = True


def renumber(identities: Sequence[tuple[Value, Roots]], first: int) -> list[Value]:
    """The identities that a loop passes to its next iteration, which will make its tensors all over again.

    Those from `first` up were made in the loop. Each is renamed after the first variable that holds it.
    """
    start, renamed = first + 1, []
    for position, (identity, roots) in enumerate(identities):
        name = filled(INDEX, start + position)
        for earlier in reversed(range(position)):
            other, its_roots = identities[earlier]
            if not roots.isdisjoint(its_roots):
                name = select(eq(other, identity), filled(INDEX, start + earlier), name)
        renamed.append(select(identity < first, identity, name))
    return renamed
