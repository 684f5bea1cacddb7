"""How Python values cross the end of a region: as a static *layout* and a flat list of IR values.

`Join.infer` finds the one layout that covers what each path has in the same place. Each path flattens its
value into the layout's leaves, and the code after the region builds a value from the results.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphcell.frontend import identity, purity
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.heap import Heap
from graphcell.frontend.identity import INDEX, Roots
from graphcell.frontend.numbers import as_value
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    DEAD,
    NUMBER_DTYPES,
    Compound,
    Iter,
    Number,
    OneOf,
    number_type,
    options_of,
    parts_of,
    with_parts,
)
from graphcell.ir.graph import Builder
from graphcell.ir.primitives.elementwise import eq, select
from graphcell.ir.primitives.sources import filled
from graphcell.ir.primitives.views import broadcast_to
from graphcell.ir.types import TensorType
from graphcell.ir.values import Value
from graphcell.tensor.box import Box
from graphcell.tensor.tensor import Tensor

_MOST_OPTIONS = 8


@dataclass(frozen=True, eq=False)
class Path:
    """One way through a region, and the state at its end."""

    builder: Builder
    heap: Heap


@dataclass(frozen=True)
class Leaf:
    value: Value
    roots: Roots | None = None  # set if it is a tensor's identity


Leaves = list[Leaf | None]  # None where any value will do


@dataclass(frozen=True)
class Layout:
    """`kind` is one of same, value, number, tensor, parts, list, dict, object and union."""

    kind: str
    key: Hashable = None  # values with equal keys share a layout
    children: tuple[Layout, ...] = ()
    types: tuple[TensorType, ...] = ()  # of the leaves, the children's too
    roots: Roots = frozenset()
    example: Any = field(default=None, compare=False)


def _nested(kind: str, key: Hashable, children: Sequence[Layout], example: Any = None) -> Layout:
    own = (INDEX,) if kind == "union" else ()
    return Layout(
        kind, key, tuple(children), own + tuple(t for c in children for t in c.types), example=example
    )


class Join:
    """Joins `paths`. For a loop, `before` is the state at its start, and `token` a root of its own."""

    def __init__(
        self, trace: Trace, paths: Sequence[Path], before: Heap | None = None, token: int = 0
    ) -> None:
        self.trace, self.paths, self.before, self.token = trace, paths, before, token

    # ---------------------------------------------------------------- finding the layout

    def infer(self, found: Sequence[tuple[Path, Any]]) -> Layout:
        groups: dict[Hashable, list[tuple[Path, Any]]] = {}
        for path, value in found:
            for option in options_of(value):
                if option is not DEAD:
                    groups.setdefault(self._key(path, option), []).append((path, option))
        if len(groups) > _MOST_OPTIONS:
            raise Unsupported("a variable's type or shape depends on the values of tensors")
        layouts = [self._of_group(key, members) for key, members in groups.items()]
        if len(layouts) > 1:
            return _nested("union", None, layouts)
        return layouts[0] if layouts else Layout("same", example=DEAD)

    def _key(self, path: Path, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Value):
            return "value", value.type
        if isinstance(value, Box):
            return (
                "tensor",
                type(value),
                value._value.type,
                self._attributes(path, value).get("_stop_gradient", True),
            )
        if (cls := number_type(value)) is not None:
            return "number", cls
        if (parts := parts_of(value)) is not None:
            return "parts", type(value), len(parts), value.form if isinstance(value, Compound) else None
        if self._is_owned(path, value):
            if type(value) is list:
                return "list", len(path.heap.contents(value))
            if type(value) in (dict, OrderedDict) and all(map(purity.is_atom, path.heap.contents(value))):
                return "dict", type(value), tuple(path.heap.contents(value))
            if id(value) in self.trace.instances and self._is_owned(path, self.trace.attributes_of(value)):
                return "object", type(value), tuple(path.heap.contents(self.trace.attributes_of(value)))
        return "same", (type(value), repr(value)) if type(value) in purity.ATOMS else id(value)

    def _is_owned(self, path: Path, value: Any) -> bool:
        """Nothing else refers to it on any path, so a copy cannot be told from it."""
        heaps = [other.heap for other in self.paths if other is not path]
        return path.heap.references[id(value)] == 1 and not any(value in heap for heap in heaps)

    def _attributes(self, path: Path, box: Box) -> dict[str, Any]:
        path.heap.catch_up()
        return path.heap.contents(vars(box))

    def _of_group(self, key: Any, members: list[tuple[Path, Any]]) -> Layout:
        kind, (_, first) = key[0], members[0]
        if kind == "parts" or (kind in ("list", "dict", "object") and (self.before or len(members) > 1)):
            columns = zip(
                *[[(path, child) for child in self._children(kind, path, v)] for path, v in members]
            )
            return _nested(kind, key, [self.infer(column) for column in columns], first)
        alike = all(value is first for _, value in members) or kind == "same"
        if kind == "number" and not alike and not any(isinstance(v, Number) for _, v in members):
            alike = len({repr(value) for _, value in members}) == 1
        if alike and all(self._outlives(path, value) for path, value in members):
            return Layout("same", key, example=first)
        if kind == "value":
            return Layout(kind, key, types=(first.type,))
        if kind == "number":
            return Layout(kind, key, types=(TensorType(NUMBER_DTYPES[key[1]]),))
        if kind != "tensor":
            raise Unsupported(
                f"a {type(first).__name__} that is made under a tensor's control is used after it"
            )
        if key[1] is Tensor and any(
            name[0] != "_" for p, box in members for name in self._attributes(p, box)
        ):
            raise Unsupported("a tensor's value chooses a tensor that has attributes of its own")
        roots = frozenset().union(*[identity.roots_of(self.trace, box) for _, box in members])
        if self.before is not None:  # what the body makes has a new identity each time
            roots = frozenset({root for root in roots if root < self.token} | {self.token})
        base = self.infer([(path, self._attributes(path, box).get("_base")) for path, box in members])
        return Layout(kind, key, (base,), (*base.types, key[2], INDEX), roots)

    def _outlives(self, path: Path, value: Any) -> bool:
        """Whether the code after the region can go on using this very object."""
        if isinstance(value, Value | Number):
            return not path.builder.defines(value if isinstance(value, Value) else value.value)
        if isinstance(value, Iter):
            return value.region is not path.builder
        return self.before is None or value in self.before or value not in path.heap

    def _children(self, kind: str, path: Path, value: Any) -> Sequence[Any]:
        if kind == "parts":
            return parts_of(value) or ()
        contents = path.heap.contents(self.trace.attributes_of(value) if kind == "object" else value)
        return contents if kind == "list" else list(contents.values())

    # ---------------------------------------------------------------- crossing

    def flatten(self, layout: Layout, path: Path, value: Any) -> Leaves:
        if value is DEAD or not layout.types:
            return [None] * len(layout.types)
        if isinstance(value, OneOf):
            return self._flatten_options(layout, path, value)
        match layout.kind:
            case "value" | "number":
                return [Leaf(value if layout.kind == "value" else as_value(value))]
            case "tensor":
                state = self._attributes(path, value)
                known = (
                    state["_identity"] if "_identity" in state else identity.identity_of(self.trace, value)
                )
                base = self.flatten(layout.children[0], path, state.get("_base"))
                return [*base, Leaf(state["_value"]), Leaf(known, identity.roots_of(self.trace, value))]
            case "union":
                key = self._key(path, value)
                keys = [child.key for child in layout.children]
                pairs = [(child, value if own == key else DEAD) for child, own in zip(layout.children, keys)]
                tag: Leaves = [Leaf(filled(INDEX, keys.index(key)))]
            case _:
                pairs, tag = list(zip(layout.children, self._children(layout.kind, path, value))), []
        return tag + [leaf for child, part in pairs for leaf in self.flatten(child, path, part)]

    def _flatten_options(self, layout: Layout, path: Path, value: OneOf) -> Leaves:
        chosen: Leaves = [None] * len(layout.types)
        for code, option in value.options.items():
            for i, (leaf, other) in enumerate(zip(self.flatten(layout, path, option), chosen)):
                if leaf is not None and other is not None:
                    is_option = broadcast_to(eq(value.tag, filled(INDEX, code)), leaf.value.shape)
                    roots = leaf.roots and other.roots and leaf.roots | other.roots
                    leaf = Leaf(select(is_option, leaf.value, other.value), roots)
                chosen[i] = leaf or other
        return chosen

    def build(self, layout: Layout, leaves: Iterator[Value]) -> Any:
        key: Any = layout.key
        tag = next(leaves) if layout.kind == "union" else None
        children = [self.build(child, leaves) for child in layout.children]
        match layout.kind:
            case "same":
                return layout.example
            case "value":
                return next(leaves)
            case "number":
                return Number(next(leaves))
            case "tensor":
                box = key[1]._wrap(next(leaves))
                box._stop_gradient, box._base = key[3], children[0]
                identity.mark_joined(box, next(leaves), layout.roots)
                return box
            case "parts":
                return with_parts(layout.example, children)
            case "list":
                return children
            case "dict":
                return key[1](zip(key[2], children))
            case "object":
                return self.trace.new_instance(key[1], dict(zip(key[2], children)))
        assert tag is not None
        return OneOf(tag, dict(enumerate(children)))
