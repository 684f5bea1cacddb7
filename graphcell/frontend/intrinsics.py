"""Built-ins that have to understand the evaluator's values."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphcell.frontend import (
    attributes,
    calls,
    containers,
    control,
    iteration,
    numbers,
    objects,
    operators,
    prelude,
    protocol,
    static,
    text,
    variables,
)
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.looking import only_looks
from graphcell.frontend.trace import Trace
from graphcell.frontend.values import (
    ABSENT,
    Address,
    Host,
    Iter,
    Method,
    Number,
    Outside,
    Partial,
    Range,
    Super,
    Symbolic,
    View,
)
from graphcell.ir import dtypes
from graphcell.ir.autodiff import active_tapes
from graphcell.ir.origin import UNKNOWN
from graphcell.ir.primitive import EAGER, at, state
from graphcell.ir.primitives.elementwise import stop_gradient
from graphcell.ir.primitives.sources import literal
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Var
from graphcell.tensor.box import Box, tracing
from graphcell.tensor.tensor import Tensor

Intrinsic = Callable[[Trace, Sequence[Any], dict[str, Any]], Any]
_INTRINSICS: dict[Any, Intrinsic] = {}


def find(function: Any) -> Intrinsic | None:
    return _INTRINSICS.get(function)


def _intrinsic(*functions: Any, by_option: int = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a handler. It sees one option at a time of a `OneOf` among its first `by_option` arguments."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        signature = functools.cache(lambda: inspect.signature(handler))

        def run(trace: Trace, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            static.attempt(signature().bind, trace, *args, **kwargs)
            first, rest = args[:by_option], args[by_option:]
            return control.split_each(trace, first, lambda *first: handler(trace, *first, *rest, **kwargs))

        _INTRINSICS.update(dict.fromkeys(functions, run))
        return handler

    return register


def _written_in_python(function: Any, replacement: Any, *first: Any, foldable: bool = False) -> None:
    def handler(trace: Trace, *args: Any, **kwargs: Any) -> Any:
        if foldable and not any(isinstance(arg, Iter) for arg in args):
            if all(isinstance(leaf, Host) or static.is_static(leaf) for leaf in static.leaves(trace, args)):
                if not kwargs:
                    return static.fold(trace, function, args)
        return calls.call_own(trace, replacement, *first, *args, **kwargs)

    _intrinsic(function)(handler)


_written_in_python(sum, prelude.sum_, foldable=True)
_written_in_python(max, prelude.extreme, True, foldable=True)
_written_in_python(min, prelude.extreme, False, foldable=True)
_written_in_python(divmod, prelude.divmod_, foldable=True)
_written_in_python(math.prod, prelude.prod, foldable=True)
_written_in_python(operator.itemgetter, prelude.itemgetter)
_written_in_python(operator.attrgetter, prelude.attrgetter)
_written_in_python(dict.fromkeys, prelude.fromkeys)
_written_in_python(itertools.accumulate, prelude.accumulate)
_written_in_python(itertools.chain.from_iterable, prelude.flattened)
_written_in_python(any, prelude.any_)
_written_in_python(all, prelude.all_)
_written_in_python(map, prelude.map_)
_written_in_python(filter, prelude.filter_)
_written_in_python(functools.reduce, prelude.reduce)
_written_in_python(itertools.chain, prelude.chain)
_written_in_python(dataclasses.replace, prelude.replace)
_written_in_python(dataclasses.fields, prelude.fields)

# ---------------------------------------------------------------- operators and conversions


def _applied_by(apply: Callable[[], Callable[..., Any]], *functions: Any) -> None:
    """Each of `functions` means `apply()(trace, function, ...)`. Its module may still be loading."""
    for function in functions:
        _intrinsic(function)(
            lambda trace, *args, _function=function, **kwargs: apply()(trace, _function, *args, **kwargs)
        )


_BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift eq ne lt le gt ge"
_applied_by(lambda: operators.binary, *[getattr(operator, name) for name in _BINARY.split()])
_applied_by(lambda: operators.unary, abs, operator.abs, operator.neg, operator.pos, operator.invert)
_applied_by(lambda: text.deferred, str, repr, ascii, format, str.format, str.join)
_intrinsic(len)(lambda trace, x: operators.length(trace, x))
_intrinsic(operator.getitem)(lambda trace, x, index: operators.get_item(trace, x, index))
_intrinsic(operator.not_)(lambda trace, x: operators.negate(trace, x))
_intrinsic(bool)(lambda trace, x=False: numbers.from_condition(operators.truth(trace, x)))
_intrinsic(print, by_option=0)(lambda trace, *args, **kwargs: text.print_(trace, *args, **kwargs))


def _only_element(tensor: Box, keeps_fraction: bool) -> Any:
    value = tensor._value
    if value.type.size != 1 or value.dtype.kind == "complex":
        raise Unsupported(f"a {value.type} tensor is turned into a Python number")
    if isinstance(value, Var) and value.fill is not None:
        return value.fill
    tapes = active_tapes()
    is_constant = len(tapes) == protocol.gradients.depth and not any(value in tape.tracked for tape in tapes)
    value = reshaped(value, ())
    if value.dtype.kind != "float":
        return Number(value if value.dtype is dtypes.bool_ else numbers.to_int(value))
    if keeps_fraction and protocol.is_taking_gradient() and not is_constant:
        if not only_looks(state.origin):  # an eager tape then finds out whether to warn
            raise Unsupported("a tensor is turned into a Python float while a gradient is taken")
        value = stop_gradient(value)
    return Number(numbers.to_float(value) if keeps_fraction else numbers.to_int(value))


def _conversion(function: Any) -> None:
    def convert(trace: Trace, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs:
            return static.fold(trace, function, args, kwargs)
        value = _only_element(args[0], function is float) if isinstance(args[0], Box) else args[0]
        return operators.unary(trace, function, value)

    _intrinsic(function)(convert)


_conversion(int)
_conversion(float)


@_intrinsic(Tensor.item)
def _item(trace: Trace, tensor: Box, index: Any = None) -> Any:
    if index is not None:
        raise Unsupported("`Tensor.item` with an index")
    return _only_element(tensor, keeps_fraction=True)


@_intrinsic(Tensor.from_numpy)
def _from_numpy(trace: Trace, array: Any) -> Any:
    """The guards make the tensor, so that it shares the array's memory as it would in Python."""
    if not isinstance(array, Host):
        return static.apply_operator(trace, Tensor.from_numpy, [array])
    guards = trace.world.prologue
    code = f"{guards.constant(Tensor.from_numpy)}({array.source.code})"
    made = _eagerly(Tensor.from_numpy, array.example)
    return trace.world.adopt(made, guards.read(code, array.source.path, repeatable=False))


def _eagerly(function: Any, *args: Any, **kwargs: Any) -> Any:
    with EAGER.active(), at(UNKNOWN), tracing.hooks(None, None):
        return static.attempt(function, *args, **kwargs)


@_intrinsic(protocol.at_compile_time)
def _at_compile_time(trace: Trace, function: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, Outside):
        trace.world.prologue.require_object(function.source, function.real)
        function = function.real
    elif isinstance(function, Symbolic):
        raise Unsupported("a `constexpr` that is defined in compiled code")
    args, kwargs = static.known(trace, (args, kwargs))

    def constant(leaf: Any) -> Any:
        if isinstance(leaf, Box):
            return Tensor._wrap(literal(leaf._contents(differentiable=False), leaf._value.type.place))
        return (
            copy.copy(leaf) if static.is_static(leaf) else trace.world.constant(leaf, "a constexpr's result")
        )

    result = _eagerly(function, *args, **kwargs)
    return static.mapped(trace, list(result) if type(result) is list else result, constant)


_intrinsic(protocol.is_taking_gradient)(lambda trace: protocol.is_taking_gradient())

# ---------------------------------------------------------------- containers and iterators

_intrinsic(list)(lambda trace, items=(): iteration.to_list(trace, items))
_intrinsic(tuple)(
    lambda trace, items=(): items if type(items) is tuple else tuple(iteration.to_list(trace, items))
)
_intrinsic(set)(
    lambda trace, items=(): {containers.key_of(trace, x) for x in iteration.to_list(trace, items)}
)
_intrinsic(dict)(lambda trace, items=(), /, **named: dict(containers.pairs(trace, items), **named))
_intrinsic(collections.OrderedDict)(
    lambda trace, items=(), /, **named: collections.OrderedDict(containers.pairs(trace, items), **named)
)
_intrinsic(sorted)(
    lambda trace, items, *, key=None, reverse=False: containers.sort(trace, items, key, reverse)
)
_intrinsic(iter, by_option=0)(lambda trace, items: iteration.iterate(trace, items))
_intrinsic(slice, by_option=3)(lambda trace, *bounds: static.attempt(slice, *bounds))
_intrinsic(tuple.__new__)(lambda trace, cls, items=(): tuple.__new__(cls, iteration.to_list(trace, items)))
_applied_by(lambda: _combined, itertools.product, itertools.zip_longest, itertools.pairwise)
_applied_by(lambda: _selected, itertools.islice, itertools.combinations, itertools.permutations)
_intrinsic(itertools.repeat)(
    lambda trace, item, times=None: iteration.new_iterator(
        trace, itertools.repeat(item, *static.known(trace, [] if times is None else [times])), item
    )
)


def _selected(trace: Trace, function: Any, iterable: Any, *counts: Any) -> Iter:
    return _combined(trace, lambda items: function(items, *static.known(trace, counts)), iterable)


def _combined(trace: Trace, function: Any, *iterables: Any, **kwargs: Any) -> Iter:
    if any(isinstance(iterable, Iter) for iterable in iterables):
        raise Unsupported("this `itertools` function is given an iterator")
    lists = [iteration.to_list(trace, iterable) for iterable in iterables]
    combined = static.attempt(function, *lists, **static.known(trace, kwargs))
    return iteration.new_iterator(trace, combined, *lists)


@_intrinsic(collections.defaultdict)
def _defaultdict(trace: Trace, factory: Any = None, items: Any = (), /) -> Any:
    if factory is not None and not isinstance(factory, type):
        raise Unsupported("a `defaultdict` whose factory is not a class")
    return collections.defaultdict(factory, containers.pairs(trace, items))


@_intrinsic(copy.deepcopy)
def _deep_copy(trace: Trace, value: Any) -> Any:
    return (
        _shallow_copy(trace, value) if isinstance(value, Box) else static.fold(trace, copy.deepcopy, [value])
    )


@_intrinsic(copy.copy)
def _shallow_copy(trace: Trace, value: Any) -> Any:
    if isinstance(value, tuple) or not containers.is_container(value):
        return value if isinstance(value, tuple) else operators.on_data(trace, copy.copy, value)
    return containers.call_method(trace, "copy", value, [], {})


@_intrinsic(range, by_option=3)
def _range(trace: Trace, first: Any, stop: Any = ABSENT, step: Any = 1) -> Any:
    bounds = [0, first] if stop is ABSENT else [first, stop]
    bounds = [containers.as_index(bound) if isinstance(bound, Box) else bound for bound in bounds]
    step = containers.index_of(trace, step)
    if all(attributes.type_of(bound) is int for bound in bounds) and any(
        isinstance(b, Symbolic) for b in bounds
    ):
        return Range(static.attempt(range, 0, 1, step).step, tuple(bounds))
    return static.attempt(range, *static.known(trace, bounds), step)


@_intrinsic(next)
def _next(trace: Trace, iterator: Any, default: Any = ABSENT) -> Any:
    if not isinstance(iterator, Iter):
        raise Unsupported("an iterator from outside is advanced")
    item = iteration.advance(trace, iterator)
    if item is ABSENT and default is ABSENT:
        raise Raised(StopIteration())
    return default if item is ABSENT else item


@_intrinsic(zip, by_option=0)
def _zip(trace: Trace, *iterables: Any, strict: Any = False) -> Iter:
    sources = [iteration.iterate(trace, iterable) for iterable in iterables]
    items = zip(*[iteration.drain(trace, source) for source in sources], strict=static.known(trace, strict))
    zipped = iteration.new_iterator(trace, items, *sources, runs_code=any(s.runs_code for s in sources))
    indexed = [source.indexed for source in sources if source.indexed and type(source.indexed[0]) is int]
    if (
        sources
        and len(indexed) == len(sources)
        and not strict
        and not any(isinstance(x, Iter) for x in iterables)
    ):
        zipped.indexed = min(count for count, _ in indexed), lambda i: tuple(item(i) for _, item in indexed)
    return zipped


@_intrinsic(enumerate, by_option=0)
def _enumerate(trace: Trace, iterable: Any, start: Any = 0) -> Iter:
    source = iteration.iterate(trace, iterable)

    def numbered(position: Any, item: Any) -> tuple[Any, Any]:
        return operators.binary(trace, operator.add, position, start), item

    items = itertools.starmap(numbered, enumerate(iteration.drain(trace, source)))
    result = iteration.new_iterator(trace, items, source, start, runs_code=source.runs_code)
    if source.indexed and source is not iterable:
        count, item = source.indexed
        result.indexed = count, lambda i: numbered(i, item(i))
    return result


@_intrinsic(reversed)
def _reversed(trace: Trace, sequence: Any) -> Iter:
    if isinstance(sequence, range):
        return iteration.iterate(trace, sequence[::-1])
    if isinstance(sequence, View) or issubclass(attributes.type_of(sequence), dict):
        return iteration.iterate(trace, iteration.to_list(trace, sequence)[::-1])
    if isinstance(attributes.special(trace, sequence, "__reversed__"), Method) and isinstance(
        sequence, Outside
    ):
        if not containers.is_container(sequence):
            return calls.call(trace, attributes.special(trace, sequence, "__reversed__"), [], {})
    count = operators.length(trace, sequence)

    def item(position: Any) -> Any:
        index = operators.binary(
            trace, operator.sub, operators.binary(trace, operator.sub, count, 1), position
        )
        if isinstance(sequence, Range):
            return iteration.iterate(trace, sequence).indexed[1](index)  # type: ignore[index]
        return operators.get_item(trace, sequence, index)

    def items() -> Iterator[Any]:
        yield from map(item, range(static.known(trace, count)))

    indexed = (count, item) if isinstance(sequence, (Box, Range)) else None
    return iteration.new_iterator(trace, items(), sequence, indexed=indexed)


# ---------------------------------------------------------------- objects

_intrinsic(type)(lambda trace, value: attributes.type_of(value))
_intrinsic(id)(lambda trace, value: Address(None, (value,)))
_intrinsic(typing.cast, by_option=0)(lambda trace, _, value: value)
_intrinsic(vars)(lambda trace, value: attributes.get(trace, value, "__dict__"))
_intrinsic(object.__new__)(lambda trace, cls: objects.new_instance(trace, cls))
_intrinsic(types.SimpleNamespace)(lambda trace, /, **named: trace.new_instance(types.SimpleNamespace, named))
_intrinsic(object.__init__)(lambda trace, instance: None)
_intrinsic(object.__eq__, object.__ne__)(lambda trace, a, b: NotImplemented)
_intrinsic(types.MethodType)(lambda trace, function, instance: Method(None, (function, instance)))
_intrinsic(callable)(lambda trace, value: "__call__" in dir(attributes.type_of(value)))
_intrinsic(dataclasses.is_dataclass)(
    lambda trace, value: dataclasses.is_dataclass(
        value if isinstance(value, type) else attributes.type_of(value)
    )
)
_intrinsic(setattr)(
    lambda trace, target, name, value: attributes.assign(trace, target, static.known(trace, name), value)
)
_intrinsic(object.__setattr__, types.SimpleNamespace.__setattr__)(
    lambda trace, target, name, value: attributes.assign_directly(
        trace, target, static.known(trace, name), value
    )
)
_intrinsic(hasattr)(
    lambda trace, value, name: attributes.find(trace, value, static.known(trace, name)) is not ABSENT
)
_intrinsic(functools.partial, by_option=0)(
    lambda trace, function, /, *args, **named: Partial(tuple(named), (function, args, *named.values()))
)


@_intrinsic(functools.wraps)
def _wraps(trace: Trace, wrapped: Any) -> Any:
    """A function that compiled code defines never leaves it, and its attributes cannot be read there."""
    return Partial((), (typing.cast, (None,)))


@_intrinsic(getattr, by_option=2)
def _getattr(trace: Trace, value: Any, name: Any, default: Any = ABSENT) -> Any:
    if default is ABSENT:
        return attributes.get(trace, value, static.known(trace, name))
    found = attributes.find(trace, value, static.known(trace, name))
    return default if found is ABSENT else found


@_intrinsic(isinstance)
def _isinstance(trace: Trace, value: Any, classes: Any) -> bool:
    if isinstance(classes, tuple):
        return any(_isinstance(trace, value, cls) for cls in classes)
    if isinstance(classes, Symbolic):
        raise Unsupported("`isinstance` with something that is not a class")
    if isinstance(value, Symbolic):
        return static.attempt(issubclass, attributes.type_of(value), classes)
    return static.attempt(isinstance, value, classes)


@_intrinsic(super, by_option=0)
def _super(trace: Trace, cls: Any = None, instance: Any = None) -> Super:
    if cls is None:
        frame = trace.frames[-1]
        cls, instance = (
            variables.load(trace, frame, name) for name in ("__class__", frame.scope.parameters[0])
        )
    return Super(cls, (instance,))
