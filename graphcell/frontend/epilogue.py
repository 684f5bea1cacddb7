"""The code that runs after a native call: it builds the results and applies the held-back writes."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcell.frontend import identity, purity, static
from graphcell.frontend.errors import Unsupported
from graphcell.frontend.heap import same_contents, same_keys
from graphcell.frontend.leaving import Leaving
from graphcell.frontend.outside import Input, as_input
from graphcell.frontend.trace import Trace, blank
from graphcell.frontend.values import (
    ABSENT,
    DEAD,
    LOST_BASE,
    Address,
    Closure,
    Host,
    Iter,
    Method,
    Number,
    OneOf,
    Outside,
    Partial,
    Range,
    Super,
    Text,
    View,
)
from graphcell.ir.places import is_gpu
from graphcell.ir.types import TensorType
from graphcell.ir.values import Array, DeviceArray, NDArray, Value
from graphcell.tensor.box import Box

_BOX_INTERNALS = frozenset({"_value", "_base", "_identity", "_roots"})
_PLAIN_CONTAINERS = (list, dict, set, collections.OrderedDict)


class Epilogue:
    """The graph's results are arrays. Under a tape they are IR values, and nothing is updated in place.

    A result on a GPU is always an IR value.
    """

    def __init__(self, trace: Trace, *results: Any) -> None:
        self.lines: list[str] = []
        self.outputs: list[Value] = []
        self.updates: dict[Input, Value] = {}
        self.stores = False  # whether the lines change anything outside
        self._trace, self._taping = trace, trace.taping
        self._constant = trace.world.prologue.constant
        self._made: dict[int, tuple[Any, str]] = {}
        self._arrays: list[NDArray] = []
        self._names = (f"r{number}" for number in itertools.count())
        self._output_names: dict[Value, str] = {}
        stored = [holder for holder, original in trace.world.originals if not same_contents(holder, original)]
        self._leaving = Leaving(trace, [*results, *stored])
        self._joined = [box for box in self._leaving.when if identity.is_joined(box)]
        if self._joined:
            self.lines.append("tensors = {}")

    def output(self, value: Value) -> str:
        self.outputs.append(value)
        return f"o{len(self.outputs) - 1}"

    def _is_value(self, result: Value) -> bool:
        return self._taping or is_gpu(result.type.place)

    def _array(self, value: Value) -> str:
        if value not in self._output_names:
            self._output_names[value] = self.output(value) + ".data" * self._is_value(value)
        return self._output_names[value]

    def _define(self, value: Any, code: str) -> str:
        name = next(self._names)
        self._made[id(value)] = value, name
        self.lines.append(f"{name} = {code}")
        return name

    # ---------------------------------------------------------------- values

    def code(self, value: Any) -> str:
        """An expression for the real object that `value` stands for."""
        world = self._trace.world
        if id(value) in self._made:
            return self._made[id(value)][1]
        if isinstance(value, Outside | Host):
            return value.source.code
        if id(value) in world.twins:
            return world.twins[id(value)].source.code
        if id(value) in world.tuples:
            return world.tuples[id(value)][1].code
        if isinstance(value, Box):
            return self._tensor(value)
        if isinstance(value, list | dict | set) or id(value) in self._trace.instances:
            return self._mutable(value)
        if isinstance(value, Closure | Iter):
            kind = "a function" if isinstance(value, Closure) else "an iterator"
            raise Unsupported(f"{kind} that compiled code makes is used outside it", value.made_at)
        if isinstance(value, np.ndarray):
            if any(np.may_share_memory(value, other) for other in self._arrays):
                raise Unsupported("two arrays that share their memory are used outside compiled code")
            self._arrays.append(value)
            return self._define(value, f"{self._constant(value)}.copy()")
        if isinstance(value, purity.SETTINGS_OBJECTS):
            if not all(static.is_static(leaf) for leaf in static.leaves(self._trace, vars(value))):
                raise Unsupported(f"a {type(value).__name__} that compiled code makes is used outside it")
            return self._define(value, f"{self._constant(copy.copy)}({self._constant(value)})")
        return self._immutable(value)

    def _all(self, values: Any) -> str:
        return "".join(f"{self.code(value)}, " for value in values)

    def _immutable(self, value: Any) -> str:
        constant = self._constant
        match value:
            case Number():
                return f"{self._array(value.value)}.item()"
            case OneOf():
                tag = self._array(value.tag)
                options = [
                    f"{self.code(option)} if {tag} == {code} else " for code, option in value.options.items()
                ]
                return self._define(value, "".join(options) + "None")
            case tuple():
                items = f"({self._all(tuple.__iter__(value))})"
                return self._define(
                    value,
                    items if type(value) is tuple else f"tuple.__new__({constant(type(value))}, {items})",
                )
            case slice():
                return f"slice({self._all((value.start, value.stop, value.step))})"
            case Method():
                return f"{constant(_bound)}({self._all(value.parts)})"
            case Partial():
                function, args, *named = value.parts
                keywords = f"**dict(zip({value.form}, [{self._all(named)}]))"
                return self._define(
                    value, f"{constant(functools.partial)}({self._all((function, *args))}{keywords})"
                )
            case Address():
                return f"id({self._all(value.parts)})"
            case Super():
                return f"super({self._all((value.form, *value.parts))})"
            case Range():
                return f"range({self._all((*value.parts, value.form))})"
            case View():
                return f"{self.code(value.parts[0])}.{value.form}()"
            case Text():
                return self._define(
                    value, f"{constant(value.form)}({', '.join(map(self._array, value.parts))})"
                )
        if value is LOST_BASE:  # of a tensor from outside, which `_identify` puts in this one's place
            return "None"
        if not static.is_static(value):
            raise Unsupported(f"a {type(value).__name__} that compiled code makes is used outside it")
        return constant(value)

    def _mutable(self, value: Any) -> str:
        """Made empty and then filled, because it may contain itself."""
        cls = self._constant(type(value))
        if id(value) in self._trace.instances:
            name = self._define(value, f"{self._constant(blank)}({cls})")
            attributes = self.code(dict(self._trace.attributes_of(value)))
            self._made[id(self._trace.attributes_of(value))] = value, f"vars({name})"
            self.lines.append(f"{self._constant(_adopt_attributes)}({name}, {attributes})")
            return name
        factory = self.code(value.default_factory) if isinstance(value, collections.defaultdict) else ""
        name = self._define(value, f"{cls}({factory})")
        self.lines.append(self._filling(name, value))
        return name

    def _filling(self, name: str, contents: Any) -> str:
        if isinstance(contents, dict):
            return f"{name}.update([{''.join(f'({self._all(item)}), ' for item in contents.items())}])"
        return f"{name}.{'extend' if isinstance(contents, list) else 'update'}([{self._all(contents)}])"

    def _tensor(self, box: Box) -> str:
        cls, output = self._constant(type(box)), self.output(box._value)
        if self._is_value(box._value):
            code = f"{cls}._wrap({output})"
        else:
            code = f"{self._constant(_new_tensor)}({cls}, {output}, {self._constant(box._value.type)})"
        name = self._define(box, code)
        for key, item in vars(box).items():
            if key not in _BOX_INTERNALS and item is not getattr(Box, key, ABSENT):
                self.lines.append(f"{name}.__dict__[{key!r}] = {self.code(item)}")
        if self._leaving.needs_base(box):
            self.lines.append(f"{name}._base = {self.code(box._base)}")
        self._identify(box, name)
        return name

    def _identify(self, box: Box, name: str) -> None:
        """Where a branch or a loop decides whether two tensors are one object, their identities tell."""
        if not self._joined or box not in self._leaving.when:
            return
        trace = self._trace
        outside = [each for each in trace.world.twins.values() if identity.may_be_same(trace, box, each.twin)]
        others = self._leaving.when if identity.is_joined(box) else self._joined
        if outside or any(other is not box and identity.may_be_same(trace, box, other) for other in others):
            for each in outside:
                self.lines.append(
                    f"tensors[{identity.static_identity(trace, each.twin)}] = {each.source.code}"
                )
            key = f"{self._array(identity.identity_of(trace, box))}.item()"
            leaves = " or ".join(
                " and ".join(f"{self._array(choice.tag)} == {code}" for choice, code in choices) or "True"
                for choices in self._leaving.when[box]
            )
            self.lines.append(f"if {leaves}: {name} = tensors.setdefault({key}, {name})")

    # ---------------------------------------------------------------- writes

    def write_back(self) -> None:
        world = self._trace.world
        stores: list[str] = []
        originals = {id(holder): original for holder, original in world.originals}
        for each in list(world.twins.values()):
            stores += self._tensor_stores(each, originals[id(vars(each.twin))])
        owners = {id(namespace): cls for cls, namespace in world.classes.items()}
        for outside in world.objects:
            target = outside.source.code
            if outside.opened is not None:
                stores += self._refill(outside, originals[id(outside.opened)])
            if outside.appended:
                stores.append(self._filling(target, outside.appended))
            for key, value in (outside.written or {}).items():
                stores.append(self._store(outside, owners.get(id(outside)), self.code(key), self.code(value)))
        self.lines += stores
        self.stores = bool(stores)
        world.require_no_overlap(list(self.updates))

    def _tensor_stores(self, each: Input, original: dict[str, Any]) -> Iterator[str]:
        twin, target = each.twin, each.source.code
        if twin._stop_gradient is not original["_stop_gradient"]:
            yield f"{target}._stop_gradient = {self.code(twin._stop_gradient)}"
        if twin._value is not each.var:
            self.updates[each] = twin._value
            if original["_base"] is None:
                self._trace.world.prologue.require(f"{target}._base is None", f"{each.label} is not a view")
            if self._taping:
                yield f"{target}._write({self.output(twin._value)})"

    def _refill(self, outside: Outside, original: Any) -> list[str]:
        if same_contents(outside.opened, original):
            return []
        if outside.written or outside.appended or type(outside.real) not in _PLAIN_CONTAINERS:
            raise Unsupported(f"{outside.source.path} is changed in a way that compiled code cannot repeat")
        target, contents = outside.source.code, outside.opened
        if isinstance(contents, dict) and same_keys(
            contents, original
        ):  # the caller may be iterating over it
            return [self._filling(target, {k: v for k, v in contents.items() if v is not original[k]})]
        return [f"{target}.clear()", self._filling(target, contents)]

    def _store(self, outside: Outside, owner: type | None, key: str, value: str) -> str:
        """`owner` is the class whose namespace `outside` is."""
        target = outside.source.code
        if owner is not None:
            return f"setattr({self._constant(owner)}, {key}, {value})"
        if type(outside.real) is dict:
            return f"{target}[{key}] = {value}"
        if isinstance(outside.real, dict):
            base = collections.OrderedDict if isinstance(outside.real, collections.OrderedDict) else dict
            return f"{self._constant(base)}.__setitem__({target}, {key}, {value})"
        return f"object.__setattr__({target}, {key}, {value})"

    def store_variable(self, cell: str, value: Any) -> None:
        if value is not DEAD:
            self.lines.append(f"{self._constant(_fill_cell)}({cell}, {self.code(value)})")

    def argument(self, each: Input, takes_values: bool) -> str:
        """The code for what the native call gets for one input."""
        code = each.source.code
        if each.tensor is None:
            array = f"{self._constant(as_input)}({code}, {self._constant(each.var.dtype.numpy)})"
            return f"{self._constant(Array)}({array}.copy())" if self._taping else array
        if self._taping:
            return f"{code}._value"
        value = f"{code}._value"
        if each in self.updates:
            value = f"({self._constant(_unpinned)}({code}) if {value}.pins else {value})"
        return value if takes_values else f"{value}.data"


def _new_tensor(cls: type[Box], data: NDArray, type_: TensorType) -> Box:
    """`cls._wrap(Array(data))` for a fresh array, without the checks."""
    value, box = Array(data, type_), object.__new__(cls)
    value.boxed = True
    box._value = value
    return box


def _unpinned(box: Box) -> Array:
    """Leave the present contents to the tape that needs them, so that the storage can be overwritten."""
    old = box._value
    assert isinstance(old, Array)
    if isinstance(old, DeviceArray):
        new: Array = DeviceArray(old.storage.copy(), old.type)
    else:
        new = Array(old.data, old.type)
        new.shared, old.data = old.shared, old.data.copy()
    box._value, new.boxed = new, True
    return new


def _adopt_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(getattr(type(instance), name, None), types.MemberDescriptorType):
            object.__setattr__(instance, name, value)
        else:
            vars(instance)[name] = value


def _bound(function: Any, instance: Any) -> Any:
    is_built_in = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    return function.__get__(instance) if is_built_in else types.MethodType(function, instance)


def _fill_cell(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value
    if value is ABSENT:
        del cell.cell_contents
