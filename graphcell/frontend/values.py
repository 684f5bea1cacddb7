"""What a Python value is while its code is being parsed.

1. A traced tensor is a real `Tensor` whose box holds a `Var`.
2. A static value (a number, a string, a class, an array that the code made) is itself.
3. A run-time Python value is a `Number` if the graph computes it, and a `Host` if the guards do.
4. A container or an object that the code made is a real one that holds such values. One that was there
   before the call is an `Outside`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

from graphcell.frontend.errors import NeedsValue, Unsupported
from graphcell.frontend.guards import Source
from graphcell.frontend.scopes import Scope
from graphcell.ir import dtypes
from graphcell.ir.values import Value
from graphcell.tensor.box import Box, Scalar

if TYPE_CHECKING:
    from graphcell.frontend.outside import World
    from graphcell.frontend.trace import Frame

NUMBER_DTYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}


class Marker(enum.Enum):
    ABSENT = enum.auto()  # no such variable, attribute or key
    DEAD = enum.auto()  # never read again, so it may be anything


class Exit(enum.Enum):
    """How a statement ended."""

    NEXT = -1
    RETURN = -2
    BREAK = -3
    CONTINUE = -4
    LEFT_LOOP = -5  # a `break` that has ended its loop, and has yet to skip the `else`


ABSENT, DEAD = Marker.ABSENT, Marker.DEAD


class Symbolic:
    """Stands for a Python object. It must not be mistaken for that object by code that is not parsed."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unsupported("a value that exists only at run time is used by code that cannot be parsed")

    def __bool__(self) -> bool:
        self._refuse()

    def _compare(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, Box) else self._refuse()

    __lt__ = __le__ = __gt__ = __ge__ = _compare


@dataclass(frozen=True, eq=False)
class Line:
    """An int as `slope * base + offset`. `limits` are the least and the greatest base, if they are known."""

    base: Value
    slope: int = 1
    offset: int = 0
    limits: tuple[int, int] | None = None

    @property
    def extent(self) -> list[int] | None:
        return None if self.limits is None else sorted(self.slope * end + self.offset for end in self.limits)


class Number(Symbolic, Scalar):
    """A Python bool, int or float that the graph computes."""

    def __init__(self, value: Value, line: Line | None = None) -> None:
        self._value, self.line = value, line or Line(value)
        self.python_type = next(cls for cls, dtype in NUMBER_DTYPES.items() if dtype is value.dtype)

    @property
    def value(self) -> Value:
        return self._value

    def _refuse(self, *_: Any) -> NoReturn:
        raise NeedsValue

    __eq__ = __ne__ = Symbolic._compare
    __index__ = __int__ = __float__ = __hash__ = _refuse


class Host(Symbolic):
    """An outside array, or a number or string that keeps changing, or a pure function of those.

    The guards compute it anew on each call. `example` is what it is on this one.
    """

    def __init__(self, world: World, source: Source, example: Any) -> None:
        self.world, self.source, self.example = world, source, example

    def pin(self) -> Any:
        """Its value, for which the compiled code is now specialised."""
        return self.world.pin(self)


class HostNumber(Host, Scalar):
    @property
    def python_type(self) -> type:  # type: ignore[override]
        return type(self.example)

    @property
    def value(self) -> Value:
        return self.world.feed(self)

    def __bool__(self) -> bool:
        return bool(self.pin())

    def __index__(self) -> int:
        return range(self.pin()).stop  # refuses a float, as `operator.index` does

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())


class Outside(Symbolic):
    """A mutable object that was there before the call. Reads are guarded, and writes are held back."""

    def __init__(self, real: Any, source: Source) -> None:
        self.real, self.source = real, source
        self.written: Overlay | None = None  # items or attributes set without reading the rest
        self.appended: list[Any] | None = None  # the same for a list's new items
        self.opened: Any = None  # a container's stand-in, once all of it had to be read


class Overlay(dict[Any, Any]):
    """Variables, or an outside object's items. What has not been set here is `default(key)`."""

    def __init__(self, default: Callable[[Any], Any]) -> None:
        self.default = default

    def __missing__(self, key: Any) -> Any:
        return self.default(key)


@dataclass(frozen=True, eq=False)
class Compound(Symbolic):
    """An immutable value made of others, its `parts`. `form` is everything else that tells it apart."""

    form: Any
    parts: tuple[Any, ...]

    def with_parts(self, parts: Sequence[Any]) -> Any:
        return replace(self, parts=tuple(parts))


class Method(Compound):
    """Parts: the function and the object it is bound to."""


class Partial(Compound):
    """Parts: the function, a tuple of arguments, and the values of the keywords that `form` names."""


class Super(Compound):
    """Parts: the object. Attributes are looked up after class `form`."""


class Address(Compound):
    """Parts: an object. This is its `id`, which may be compared and be a key, but has no value yet."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and self.parts[0] is other.parts[0]

    def __hash__(self) -> int:
        return id(self.parts[0])


class Range(Compound):
    """Parts: start and stop, of which at least one is a run-time number. `form` is the step."""


class View(Compound):
    """Parts: a dict. `form` is "keys", "values" or "items"."""


class Text(Compound):
    """A string that `form` computes from the contents of the IR values in `parts`."""


@dataclass(frozen=True, eq=False)
class OneOf(Symbolic):
    """Values that no one type covers. At run time it is `options[tag]`."""

    tag: Value
    options: dict[int, Any]

    def __iter__(self) -> NoReturn:
        raise Unsupported("item assignment has to reach a slice's source, which a tensor's value decides")

    def where(self, keep: Callable[[Any], bool]) -> Any:
        """This value on a path where it is known to be one that `keep` accepts."""
        return one_of(self.tag, {code: option for code, option in self.options.items() if keep(option)})


def options_of(value: Any) -> list[Any]:
    """What `value` may be at run time."""
    return list(value.options.values()) if isinstance(value, OneOf) else [value]


def one_of(tag: Value, options: dict[int, Any]) -> Any:
    first = next(iter(options.values()))
    return first if all(option is first for option in options.values()) else OneOf(tag, options)


@dataclass(eq=False)
class Closure(Symbolic):
    """A function that the parsed code defined."""

    scope: Scope
    frame: Frame
    defaults: dict[str, Any]
    made_at: int


@dataclass(eq=False)
class Iter(Symbolic):
    """An iterator that the parsed code made. Its state is hidden, so only its own region may advance it."""

    items: Iterator[Any]
    keeps: tuple[Any, ...]  # the values that it can reach
    region: object
    made_at: int
    runs_code: bool = False  # advancing it evaluates the user's expressions
    variables: dict[str, Any] = field(default_factory=dict)  # of a comprehension
    latest: Any = None  # the item that it gave last, which a `zip` may still hold
    # (length, item at an index) while it is unstarted, if a run-time index can select the item.
    indexed: tuple[Any, Callable[[Any], Any]] | None = None


class LostBase:
    """The `_base` of a tensor from outside that is a slice of another, which the trace has not read."""

    def __iter__(self) -> NoReturn:
        raise Unsupported("item assignment has to reach a tensor that is known only at run time")


LOST_BASE = LostBase()


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """The values inside an immutable one, or None if it is not made of others."""
    if isinstance(value, tuple):
        return tuple(tuple.__iter__(value))
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return value.parts if isinstance(value, Compound) else None


def with_parts(like: Any, parts: Sequence[Any]) -> Any:
    if isinstance(like, tuple):
        return tuple.__new__(type(like), parts)
    return slice(*parts) if isinstance(like, slice) else like.with_parts(parts)


def number_type(value: Any) -> type | None:
    """bool, int or float, if `value` is a Python number that a graph can hold."""
    if isinstance(value, Number):
        return value.python_type
    plain = value.example if isinstance(value, HostNumber) else value
    fits = type(plain) in (bool, float) or (type(plain) is int and -(2**63) <= plain < 2**63)
    return type(plain) if fits else None
