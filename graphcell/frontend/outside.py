"""The world outside a trace: each read of it is guarded, and each object in it has one stand-in."""

from __future__ import annotations

import functools
import types
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphcell.frontend import purity
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.guards import Prologue, Source, is_constant, same
from graphcell.frontend.values import (
    LOST_BASE,
    NUMBER_DTYPES,
    Host,
    HostNumber,
    Method,
    Outside,
    Partial,
    Super,
    number_type,
)
from graphcell.ir import dtypes
from graphcell.ir.graph import Builder
from graphcell.ir.origin import is_own_file
from graphcell.ir.primitive import contents
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray, Value, Var
from graphcell.tensor.box import Box

_DERIVED = (
    int,
    float,
    complex,
    str,
    bytes,
    range,
    np.generic,
)  # what the guards recompute, and do not compare
_LONG = 32  # a longer sequence of plain values is guarded as a whole


@dataclass(frozen=True, eq=False)
class Input:
    """One input of a graph: an outside tensor, array or number."""

    source: Source
    var: Var
    tensor: Any = None  # the real Tensor or Parameter
    twin: Any = None  # its traced stand-in
    host: Any = None  # otherwise, the array or number

    @property
    def label(self) -> str:
        return self.source.path

    @property
    def argument(self) -> bool:
        return self.source.path.startswith(("args", "kwargs"))

    def read(self) -> NDArray:
        return (
            as_input(self.host, self.var.dtype.numpy) if self.tensor is None else contents(self.tensor._value)
        )


def as_input(host: Any, dtype: np.dtype[Any]) -> NDArray:
    array = np.asarray(host, dtype, order="C")
    return array if array.flags.aligned else array.copy()


@dataclass
class History:
    """What earlier compilations of the same code read, by path, to tell which values keep changing."""

    seen: dict[str, Any] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)

    def changes(self, path: str, value: Any) -> bool:
        before = self.seen.setdefault(path, value)
        if type(before) is not type(value):
            self.seen[path] = value
        elif not same(before, value):
            self.changing.add(path)
        return path in self.changing


class World:
    def __init__(self, builder: Builder, history: History) -> None:
        self.prologue = Prologue()
        self.inputs: list[Input] = []
        self.objects: list[Outside] = []
        self.arrays: list[Host] = []
        self.classes: dict[type, Outside] = {}
        # Each mutable stand-in, with its contents when it was made.
        self.originals: list[tuple[Any, Any]] = []
        self.twins: dict[int, Input] = {}  # by the twin's id
        self.tuples: dict[int, tuple[Any, Source]] = {}  # by the stand-in's id
        self._builder, self._history = builder, history
        self._known: dict[int, tuple[Any, Source]] = {}  # by the real object's id
        self._fed: dict[Host, Value] = {}
        self._counted: set[type] = set()
        self._by_source: dict[str, Any] = {}

    def read(self, real: Any, code: str, path: str) -> Any:
        """The stand-in for `real`, which the guards will find by evaluating `code`."""
        return self.adopt(real, self.prologue.read(code, path))

    def adopt(self, real: Any, source: Source, derived: bool = False) -> Any:
        """`derived` says that `real` is computed from values that change."""
        if source.code not in self._by_source:
            self._by_source[source.code] = self._stand_in(real, source, derived)
        return self._by_source[source.code]

    def _stand_in(self, real: Any, source: Source, derived: bool) -> Any:
        guards = self.prologue
        if purity.is_atom(real):
            may_change = type(real) in (int, float, str) or isinstance(real, np.number)
            if (may_change and self._history.changes(source.path, real)) or (
                derived and isinstance(real, _DERIVED)
            ):
                guards.require_type(source, type(real))
                return (HostNumber if type(real) in NUMBER_DTYPES else Host)(self, source, real)
            guards.require_value(source, real)
            return real
        if type(real) is np.ndarray and not real.dtype.hasobject:
            guards.require_type(source, np.ndarray)
            self.arrays.append(Host(self, source, real))
            return self.arrays[-1]
        bound_to = getattr(real, "__self__", None) if isinstance(real, purity.C_CALLABLES) else None
        if isinstance(bound_to, list | dict | set | np.ndarray | str):
            return self._bound_builtin(real, source)
        if purity.is_fixed(real):
            guards.require_object(source, real)
            return real
        if id(real) in self._known:
            stand_in, first = self._known[id(real)]
            guards.require(f"{source.code} is {first.code}", f"{source.path} is {first.path}")
            return stand_in
        if not source.path.endswith(".") and type(real) is not types.CellType:  # a namespace or a variable
            guards.require_type(source, type(real))
        if isinstance(real, tuple | slice | types.MethodType) or type(real) in (functools.partial, super):
            return self._compound(real, source, derived)
        stand_in = self._twin(real, source) if isinstance(real, Box) else self._object(real, source)
        self._known[id(real)] = stand_in, source
        return stand_in

    def _object(self, real: Any, source: Source) -> Outside:
        self.objects.append(Outside(real, source))
        return self.objects[-1]

    def fixed(self, real: Any, path: str) -> Any:
        """The stand-in for an object that is the same on every call, such as a class's namespace."""
        if id(real) not in self._known:
            source = Source(self.prologue.constant(real), path)
            stand_in = self._twin(real, source) if isinstance(real, Box) else self._object(real, source)
            self._known[id(real)] = stand_in, source
        stand_in, source = self._known[id(real)]
        if not is_constant(source.code):
            self.prologue.require_object(source, real)
        return stand_in

    def constant(self, real: Any, path: str) -> Any:
        """The stand-in for something that graphcell's own code names, and that nobody replaces."""
        if isinstance(real, tuple):
            return tuple.__new__(type(real), [self.constant(item, path) for item in real])
        return real if purity.is_atom(real) or purity.is_fixed(real) else self.fixed(real, path)

    def namespace(self, cls: type) -> Outside:
        if cls not in self.classes:
            self.classes[cls] = self.fixed(vars(cls), f"{cls.__name__}.")
        return self.classes[cls]

    def require_code(self, function: Outside) -> None:
        code, source = function.real.__code__, function.source
        if not (is_constant(source.code) and is_own_file(code.co_filename)):
            self.prologue.require(
                f"{source.code}.__code__ is {self.prologue.constant(code)}",
                f"{source.path} has the same code",
            )

    def require_members(self, cls: type) -> None:
        """No class of the user's that `cls` is built on may gain a member, such as a special method."""
        if cls not in self._counted:
            self._counted.add(cls)
            for owner in filter(purity.is_users_class, cls.__mro__):
                members = self.namespace(owner)
                self.prologue.require(
                    f"len({members.source.code}) == {len(members.real)}",
                    f"{owner.__name__} has no new member",
                )

    def attribute(self, real: Any, source: Source, name: str) -> Any:
        return self.read(getattr(real, name), f"{source.code}.{name}", f"{source.path}.{name}")

    def _bound_builtin(self, real: Any, source: Source) -> Method:
        self.prologue.require(
            f"{source.code}.__name__ == {real.__name__!r}", f"{source.path} is {real.__name__}"
        )
        return Method(
            None, (getattr(type(real.__self__), real.__name__), self.attribute(real, source, "__self__"))
        )

    def _compound(self, real: Any, source: Source, derived: bool) -> Any:
        if isinstance(real, slice):
            return slice(*[self.attribute(real, source, name) for name in ("start", "stop", "step")])
        if isinstance(real, types.MethodType):
            return Method(
                None, tuple(self.attribute(real, source, name) for name in ("__func__", "__self__"))
            )
        if isinstance(real, super):
            cls, instance = (self.attribute(real, source, name) for name in ("__thisclass__", "__self__"))
            return Super(cls, (instance,))
        if isinstance(real, functools.partial):
            keywords = self.prologue.read(f"{source.code}.keywords", f"{source.path}.keywords")
            names = tuple(real.keywords)
            self.prologue.require(f"tuple({keywords.code}) == {names}", f"{keywords.path} are {names}")
            values = [
                self.read(real.keywords[n], f"{keywords.code}[{n!r}]", f"{source.path}.{n}") for n in names
            ]
            return Partial(
                names, (self.attribute(real, source, "func"), self.attribute(real, source, "args"), *values)
            )
        try:
            tuple.__new__(type(real))
        except TypeError:
            raise Unsupported(
                f"{source.path} is a {type(real).__name__}, which only C code can make"
            ) from None
        items = tuple(tuple.__iter__(real))
        plain = (
            source
            if type(real) is tuple
            else self.prologue.read(f"(*tuple.__iter__({source.code}),)", source.path)
        )
        stand_in = tuple.__new__(type(real), self.items(items, plain, derived))
        if items:
            self.tuples[id(stand_in)] = stand_in, source
        return stand_in

    def items(self, real: Any, source: Source, derived: bool = False) -> list[Any]:
        """The stand-ins for all of a plain list or tuple."""
        if len(real) > _LONG and not derived and all(type(item) in purity.ATOMS for item in real):
            self.prologue.require_value(source, real[:])
            return list(real)
        self.prologue.require(f"len({source.code}) == {len(real)}", f"{source.path} has {len(real)} items")
        return [
            self.adopt(item, self.prologue.read(f"{source.code}[{i}]", f"{source.path}[{i}]"), derived)
            for i, item in enumerate(real)
        ]

    def _twin(self, real: Box, source: Source) -> Box:
        if name := purity.overridden_operator(type(real)):
            raise Unsupported(f"{source.path} is a {type(real).__name__}, which has its own `{name}`")
        type_, flag = real._value.type, real._stop_gradient
        self.prologue.require(
            f"{source.code}._value.type is {self.prologue.constant(type_)}",
            f"{source.path} has the dtype and shape {type_}",
        )
        self.prologue.require(
            f"{source.code}._stop_gradient is {flag}", f"{source.path}.stop_gradient is {flag}"
        )
        var = self._builder.add_input(type_)
        twin = type(real)._wrap(var)
        twin._stop_gradient, twin._base = flag, LOST_BASE if real._base else None  # type: ignore[assignment]
        if "name" in vars(real):  # for error messages; reading it in the user's code is guarded
            vars(twin)["name"] = vars(real)["name"]
        self.inputs.append(Input(source, var, real, twin))
        self.twins[id(twin)] = self.inputs[-1]
        self.track(vars(twin))
        return twin

    def track(self, holder: Any) -> Any:
        self.originals.append((holder, holder.copy()))
        return holder

    def pin(self, host: Host) -> Any:
        value = host.example
        if isinstance(value, np.ndarray):
            value = value.copy()
            value.flags.writeable = False
        self.prologue.require_value(host.source, value)
        return value

    def feed(self, host: Host) -> Value:
        """An outside number or array as an input of the graph."""
        if host not in self._fed:
            source, example = host.source, host.example
            if isinstance(host, HostNumber):
                if number_type(host) is None:
                    self.pin(host)
                    raise Unsupported(f"{source.path} does not fit in 64 bits")
                if type(example) is int:
                    self.prologue.require(
                        f"{-(2**63)} <= {source.code} < {2**63}", f"{source.path} fits in 64 bits"
                    )
                type_ = TensorType(NUMBER_DTYPES[type(example)])
            else:
                type_ = TensorType(dtypes.from_numpy(example.dtype), example.shape)
                self.prologue.require(
                    f"{source.code}.shape == {example.shape} and {source.code}.dtype == "
                    + self.prologue.constant(example.dtype),
                    f"{source.path} has the dtype and shape {type_}",
                )
            self._fed[host] = var = self._builder.add_input(type_)
            self.inputs.append(Input(source, var, host=example))
        return self._fed[host]

    def require_distinct(self) -> None:
        """Objects that had separate stand-ins must stay separate, or a write to one would miss the other."""
        groups: dict[Any, list[str]] = {}
        for each in self.twins.values():
            groups.setdefault(each.var.type, []).append(each.source.code)
        for outside in self.objects:
            kind: Any = type(outside.real)
            if kind is types.FunctionType:
                self.require_code(outside)
                kind = outside.real.__code__
            groups.setdefault(kind, []).append(outside.source.code)
        varying = [group for group in groups.values() if not all(map(is_constant, group))]
        codes = [code for group in varying if len(group) > 1 for code in group]
        if codes:
            ids = ", ".join(f"id({code})" for code in codes)
            self.prologue.require(
                f"len({{{ids}}}) == {len(codes)}", "no two of the objects that it reads are one"
            )

    def require_no_overlap(self, written: list[Input]) -> None:
        """A changed tensor that shares storage with NumPy must not share it with another input."""
        reals = [*[each.tensor for each in self.twins.values()], *[host.example for host in self.arrays]]
        if not written or len(reals) < 2:
            return
        if overlaps([each.tensor for each in written], reals):
            raise Unsupported("a tensor that is changed in place shares its storage with another input")
        changed = [each.source.code for each in written]
        every = [
            *[each.source.code for each in self.twins.values()],
            *[host.source.code for host in self.arrays],
        ]
        exposed = " or ".join(f"{code}._exposed" for code in changed)
        check = f"{self.prologue.constant(overlaps)}([{', '.join(changed)}], [{', '.join(every)}])"
        self.prologue.require(
            f"not (({exposed}) and {check})", "the tensors that it changes have their own storage"
        )


def overlaps(written: list[Box], everything: list[Any]) -> bool:
    def storage(each: Any) -> Any:
        return contents(each._value) if isinstance(each, Box) else each

    shared = [each for each in everything if getattr(each, "_exposed", True)]
    pairs = ((box, other) for box in written if box._exposed for other in shared if other is not box)
    return any(np.may_share_memory(storage(box), storage(other)) for box, other in pairs)
