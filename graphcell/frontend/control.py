"""Branches and loops that tensors decide. Each way through is parsed, and the states are joined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from graphcell.frontend import identity
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.heap import Heap, refill, same_contents
from graphcell.frontend.identity import INDEX
from graphcell.frontend.layouts import Join, Leaf, Leaves, Path
from graphcell.frontend.numbers import FLAG, require
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import DEAD, OneOf, Overlay, number_type
from graphcell.ir.graph import Builder, Graph, open_region
from graphcell.ir.primitive import at, state
from graphcell.ir.primitives import control
from graphcell.ir.primitives.effects import log
from graphcell.ir.primitives.elementwise import eq, moved_to
from graphcell.ir.primitives.sources import filled, zeros
from graphcell.ir.values import Value, Var
from graphcell.tensor.box import Box

Condition = bool | Value
_MOST_ROUNDS = 8
_WHOLE = object()  # the key of a slot that is all of a list


@dataclass(frozen=True, eq=False)
class _Slot:
    """A place that some path has changed: a variable, an attribute, an item, or a list's contents."""

    holder: Any
    key: Any

    def on(self, path: Path) -> Any:
        if self.holder not in path.heap:
            return DEAD
        contents = path.heap.contents(self.holder)
        if self.key is _WHOLE:
            return tuple(contents)
        return contents[self.key] if self.key in contents else self.holder.default(self.key)

    def store(self, value: Any) -> None:
        if self.key is not _WHOLE:
            self.holder[self.key] = value
            if isinstance(value, Value):  # a tensor's contents
                value.boxed = True
        elif value is not DEAD:
            refill(self.holder, value)


def _changed_slots(before: Heap, paths: Sequence[Path], new_holders_too: bool) -> list[_Slot]:
    for heap in (before, *[path.heap for path in paths]):
        heap.catch_up()
    slots: list[_Slot] = []
    for holder in {key: holder for path in paths for key, (holder, _) in path.heap.holders.items()}.values():
        versions = [path.heap.contents(holder) for path in paths if holder in path.heap]
        if holder in before:
            old = before.contents(holder)
            if not all(same_contents(new, old) for new in versions):
                slots += _slots_in(holder, versions, old)
        elif new_holders_too:
            slots += _slots_in(holder, versions, {})
    return slots


def _slots_in(holder: Any, versions: list[Any], old: Any) -> list[_Slot]:
    if not isinstance(holder, Overlay) and len({_structure(version) for version in versions}) > 1:
        raise Unsupported(
            "the length of a list, or the keys of a dict or set, depend on the values of tensors"
        )
    if not isinstance(holder, dict):
        return [_Slot(holder, _WHOLE)] if isinstance(holder, list) else []
    keys = dict.fromkeys(key for version in versions for key in version)
    unset = object()
    return [_Slot(holder, k) for k in keys if any(v.get(k, unset) is not old.get(k, unset) for v in versions)]


def _structure(contents: Any) -> Any:
    if isinstance(contents, list):
        return len(contents)
    keys = tuple((type(key), key) for key in contents)
    return frozenset(keys) if isinstance(contents, set) else keys


def _store_all(slots: Sequence[_Slot], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.store(value)


def _values(leaves: Leaves, types: Sequence[Any]) -> list[Value]:
    pairs = zip(leaves, types, strict=True)  # a number that a GPU computed joins one that has no place
    return [zeros(type_) if leaf is None else moved_to(leaf.value, type_.place) for leaf, type_ in pairs]


def _run_path(trace: Trace, builder: Builder, run: Callable[[], Any]) -> tuple[Path, Any] | Raised:
    """A path that raises only has to stop the graph: Python then runs the code again, and raises."""
    with trace.region(builder), at(state.origin):
        try:
            result = run()
        except Raised as raised:
            if not trace.will_run and not raised.deliberate:
                raise
            require(filled(FLAG, False), raised.error)
            return raised
    return Path(builder, Heap(trace, result)), result


def branch(trace: Trace, condition: Condition, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`, with all that either does to the state."""
    if isinstance(condition, Var) and condition.fill is not None:
        condition = bool(condition.fill)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    before, builders, ends = Heap(trace), (Builder(), Builder()), []
    for builder, run in zip(builders, (then, otherwise)):
        ends.append(_run_path(trace, builder, run))
        before.restore()
    results = dict(end for end in ends if not isinstance(end, Raised))
    if not results:
        assert isinstance(ends[0], Raised)
        raise ends[0]
    paths = list(results)
    join, slots = Join(trace, paths), _changed_slots(before, paths, new_holders_too=True)
    found = {path: (result, *[slot.on(path) for slot in slots]) for path, result in results.items()}
    layout = join.infer(list(found.items()))
    regions = []
    for builder in builders:
        path = next((path for path in paths if path.builder is builder), None)
        with builder.active():
            leaves = join.flatten(layout, path or paths[0], found[path] if path else DEAD)
            regions.append((builder, _values(leaves, layout.types)))
    result, *values = join.build(layout, iter(control.branch(condition, *regions)))
    _adopt_keys(paths)
    _store_all(slots, values)
    return result


def _adopt_keys(paths: Sequence[Path]) -> None:
    """Give each set and plain dict the keys that the paths agree on. Changed values are stored next."""
    for path in paths:
        for holder, contents in path.heap.holders.values():
            if not isinstance(holder, (list, Overlay)):
                refill(holder, contents)


def split(trace: Trace, value: Any, use: Callable[[Any], Any]) -> Any:
    """`use(value)`, with one branch for each option if it is a `OneOf`."""
    if not isinstance(value, OneOf):
        return use(value)
    first = next(iter(value.options.values()))
    rest = value.where(lambda option: option is not first)
    chosen = is_option(value, lambda option: option is first)
    with trace.keeping(value):
        return branch(trace, chosen, lambda: split(trace, first, use), lambda: split(trace, rest, use))


def split_each(trace: Trace, values: Sequence[Any], use: Callable[..., Any]) -> Any:
    """`use(*values)`, on one option of each at a time."""
    choice = next((value for value in values if isinstance(value, OneOf)), None)
    if choice is None:
        return use(*values)

    def use_with(option: Any) -> Any:
        return split_each(trace, [option if value is choice else value for value in values], use)

    with trace.keeping(*values):
        return split(trace, choice, use_with)


def is_option(value: OneOf, accept: Callable[[Any], bool]) -> Value:
    tests = [eq(value.tag, filled(INDEX, code)) for code, option in value.options.items() if accept(option)]
    found = tests[0]
    for test in tests[1:]:
        found = found | test
    return found


def repeat(trace: Trace, go: Value, body: Callable[[], Value], trips: int | None) -> None:
    """`while go: go = body()`.

    The body is parsed until what it changes, and the layout of that, stop growing. The last parse, whose
    changing state comes from the region's inputs, is the loop's body.
    """
    before = Heap(trace)
    for box in before.boxes():
        identity.roots_of(trace, box)
    token = identity.reserve_for_loop(trace)
    paths = [Path(Builder(), before)]
    slots: list[_Slot] = []
    join = Join(trace, paths, before, token)
    layout = join.infer([(paths[0], ())])
    try:
        for _ in range(_MOST_ROUNDS):
            builder = Builder()
            inputs = [builder.add_input(type_) for type_ in (FLAG, *layout.types)]

            with builder.active():
                _store_all(slots, join.build(layout, iter(inputs[1:])))
            end = _run_path(trace, builder, body)
            before.restore()
            if isinstance(end, Raised):
                require(~go, end.error)
                return
            paths.append(end[0])
            previous = len(slots), layout
            slots = _changed_slots(before, paths, new_holders_too=False)
            layout = join.infer([(path, tuple(slot.on(path) for slot in slots)) for path in paths])
            if previous == (len(slots), layout):
                break
        else:
            raise Unsupported("a loop variable changes its type or shape from one iteration to the next")
    except BaseException:
        before.restore()
        raise

    def flatten(path: Path) -> Leaves:
        return join.flatten(layout, path, tuple(slot.on(path) for slot in slots))

    with builder.active():
        carried = [
            moved_to(end[1], FLAG.place),
            *_values(_renumbered(flatten(paths[-1]), token), layout.types),
        ]
    initial = [moved_to(go, FLAG.place), *_values(flatten(paths[0]), layout.types)]
    test = open_region(lambda go, *_: [go], [value.type for value in initial])
    final = control.close_loop(initial, test, (builder, carried), trips)
    _store_all(slots, join.build(layout, iter(final[1:])))


def keeps_types(trace: Trace, before: Heap, ignored: Iterable[Any]) -> bool:
    """Whether each value that has changed since `before` is a tensor or a number of the kind that it was."""

    def is_kept(old: Any, new: Any) -> bool:
        if new is DEAD or new is old:
            return True
        if isinstance(old, Box) and type(new) is type(old):
            return is_kept(old._value, new._value) and old._stop_gradient == new._stop_gradient
        if isinstance(old, Value) and isinstance(new, Value):
            return old.type is new.type
        if type(old) is tuple and type(new) is tuple and len(old) == len(new):
            return all(map(is_kept, old, new))
        return number_type(old) is not None and number_type(old) is number_type(new)

    start, end, skipped = Path(trace.builder, before), Path(trace.builder, Heap(trace)), set(map(id, ignored))
    slots = _changed_slots(before, [end], new_holders_too=False)
    try:
        return all(id(slot.holder) in skipped or is_kept(slot.on(start), slot.on(end)) for slot in slots)
    except (AttributeError, Unsupported):  # a key that is new
        return False


def _renumbered(leaves: Leaves, first: int) -> Leaves:
    found = {i: (leaf.value, leaf.roots) for i, leaf in enumerate(leaves) if leaf and leaf.roots}
    renamed = dict(zip(found, identity.renumber(list(found.values()), first)))
    return [Leaf(renamed[i]) if i in renamed else leaf for i, leaf in enumerate(leaves)]


def sealed(trace: Trace, run: Callable[[], Any], what: str, quiet: bool = False) -> Any:
    """`run()`, which may never happen, and so must change nothing, nor if `quiet` print or raise."""
    before, start = Heap(trace), len(trace.builder.nodes)
    problem = Unsupported(f"{what} has side effects, and compiled code cannot tell whether it runs")
    try:
        result = run()
    except Raised as raised:
        raise (problem if quiet else raised) from None
    added = Graph((), tuple(trace.builder.nodes[start:]), ())
    if not before.is_unchanged() or (quiet and any(node.primitive is log for node in added.walk())):
        raise problem
    return result
