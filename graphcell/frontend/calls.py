"""What a call means: a function to inline, an object to make, an operator, or a pure function to fold."""

from __future__ import annotations

import ast
import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcell.context import _settings
from graphcell.frontend import (
    attributes,
    container_methods,
    containers,
    control,
    intrinsics,
    iteration,
    objects,
    operators,
    protocol,
    purity,
    statements,
    static,
)
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.scopes import Scope
from graphcell.frontend.source import scope_of, warn_of_missing
from graphcell.frontend.trace import Frame, Trace
from graphcell.frontend.values import ABSENT, Closure, Host, Method, Number, OneOf, Outside, Partial
from graphcell.ir.autodiff import Tape
from graphcell.ir.graph import Builder, Graph
from graphcell.ir.primitive import at, state
from graphcell.ir.primitives.effects import check
from graphcell.tensor.box import Box
from graphcell.tensor.operators import Depend
from graphcell.tensor.operators import Partial as PartialOperator
from graphcell.tensor.primitive import Primitive

Args = Sequence[Any]
Kwargs = dict[str, Any]
_REPEATS = 3  # like calls in this many nested branches are a recursion that no static value ends


def call_own(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Parse one of graphcell's own Python functions."""
    return call(trace, trace.world.fixed(function, function.__name__), args, kwargs)


def call(trace: Trace, callee: Any, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(callee, OneOf):
        with trace.keeping(*args, *kwargs.values()):
            return control.split(trace, callee, lambda option: call(trace, option, args, kwargs))
    if isinstance(callee, Method):
        return call(trace, callee.parts[0], [callee.parts[1], *args], kwargs)
    if isinstance(callee, Partial):
        function, first, *named = callee.parts
        return call(trace, function, [*first, *args], dict(zip(callee.form, named)) | kwargs)
    if isinstance(callee, Closure):
        return _inline(
            trace, callee.scope, callee.frame.function, callee.frame, args, kwargs, callee.defaults.get
        )
    if isinstance(callee, Outside) and isinstance(callee.real, types.FunctionType):
        return _call_function(trace, callee, args, kwargs)
    if purity.is_fixed(callee) and callable(callee) and (intrinsic := intrinsics.find(callee)) is not None:
        return intrinsic(trace, args, kwargs)
    if isinstance(callee, type) and not purity.is_pure(callee, args, kwargs):
        return objects.instantiate(trace, callee, args, kwargs)
    cls = attributes.type_of(callee)
    if purity.is_fixed(callee) or (issubclass(cls, Primitive) and purity.is_operator(cls.__call__)):
        return _call_unparsed(trace, callee, args, kwargs)
    if (method := attributes.special(trace, callee, "__call__")) is ABSENT:
        raise Raised(TypeError(f"{cls.__name__!r} object is not callable"))
    with at(trace.cell_origin(callee) if issubclass(cls, protocol.Scoped) else state.origin):
        return call(trace, method, args, kwargs)


def _call_unparsed(trace: Trace, callee: Any, args: Args, kwargs: Kwargs) -> Any:
    owner = getattr(callee, "__objclass__", None)
    keeps_arguments = owner in containers.TYPES and callee.__name__ in ("append", "__setitem__", "insert")
    if any(isinstance(arg, OneOf) for arg in (args[:1] if keeps_arguments else args)):
        return control.split_each(trace, args, lambda *args: call(trace, callee, args, kwargs))
    if (cls := attributes.type_of(callee)) is PartialOperator:
        return call(trace, functools.partial, args, kwargs)
    if cls is Depend and len(args) == 2 and isinstance(args[0], Host):
        return args[0]  # which would come back as a tensor
    if issubclass(cls, Primitive):
        return static.apply_operator(trace, cls.__call__, [callee, *args], kwargs)
    if purity.is_operator(callee):
        if args and _changes_operator(callee, args[0]) and (trace.depth or isinstance(args[0], Outside)):
            raise Unsupported(
                f"`{static.name_of(callee)}` changes an operator from outside, or under a tensor's control"
            )
        return static.apply_operator(trace, callee, args, kwargs)
    if owner is not None and args:
        if owner in containers.TYPES and issubclass(attributes.type_of(args[0]), owner):
            return container_methods.call(trace, callee.__name__, args[0], args[1:], kwargs)
        if owner is np.ndarray and callee.__name__ in purity.ARRAY_WRITERS:
            return static.change_array(trace, callee, args[0], args[1:], kwargs)
    if isinstance(callee, types.FunctionType) and callee.__module__ == "collections" and args:
        if isinstance(args[0], (tuple, type)):  # a named tuple's `_replace`, `_asdict` or `_make`
            lists = [iteration.to_list(trace, arg) for arg in args[1:]]
            return static.attempt(callee, args[0], *lists, **kwargs)
    if not purity.is_pure(callee, args, kwargs):
        raise Unsupported(
            f"`{static.name_of(callee)}` is neither Python code that can be parsed nor known to be pure"
        )
    return static.fold(trace, callee, args, kwargs) if kwargs else operators.on_numbers(trace, callee, *args)


def _changes_operator(method: Any, receiver: Any) -> bool:
    """Which nothing could hold back or undo."""
    return issubclass(attributes.type_of(receiver), Primitive) and method.__name__ not in (
        "__call__",
        "attrs",
    )


# ---------------------------------------------------------------- Python functions


def _call_function(trace: Trace, function: Outside, args: Args, kwargs: Kwargs) -> Any:
    real = function.real
    trace.world.require_code(function)
    if real in protocol.STAND_INS:
        return call(trace, attributes.special(trace, args[0], protocol.STAND_INS[real]), args[1:], kwargs)
    if real in protocol.HIGHER_ORDER:
        return _call_higher_order(trace, real, args)
    if (intrinsic := intrinsics.find(real)) is not None:
        return intrinsic(trace, args, kwargs)
    if (scope := scope_of(real)) is None:
        if args and dataclasses.is_dataclass(attributes.type_of(args[0])) and is_generated(real):
            return objects.dataclass_method(trace, real, args, kwargs)
        if not is_generated(real) and not purity.is_foreign(real):
            warn_of_missing(real.__code__)
        raise Unsupported(f"the source of `{real.__qualname__}` is not available")
    return _inline(trace, scope, function, None, args, kwargs, functools.partial(_default, trace, function))


def _default(trace: Trace, function: Outside, name: str, absent: Any) -> Any:
    real, source = function.real, function.source
    if name in (real.__kwdefaults__ or {}):
        return containers.lookup(trace, trace.world.attribute(real, source, "__kwdefaults__"), name)
    names = real.__code__.co_varnames[: real.__code__.co_argcount]
    values = trace.world.attribute(real, source, "__defaults__") or ()
    return dict(zip(reversed(names), reversed(values))).get(name, absent)


def is_generated(function: Any) -> bool:
    """Written by `dataclasses` or `namedtuple`."""
    return function.__code__.co_filename == "<string>" and (
        "__create_fn__" in function.__code__.co_qualname or function.__name__ == "__new__"
    )


def _inline(
    trace: Trace,
    scope: Scope,
    function: Outside,
    parent: Frame | None,
    args: Args,
    kwargs: Kwargs,
    default: Callable[[str, Any], Any],
) -> Any:
    if scope.is_generator:
        raise Unsupported(f"`{scope.name}` is a generator function")
    if len(trace.frames) >= _settings.max_call_depth:
        raise Raised(
            RecursionError(f"calls are nested deeper than max_call_depth={_settings.max_call_depth}")
        )
    frame = Frame(
        scope,
        function,
        scope.locals,
        parent,
        entered=(trace.depth, [*map(_outline, (*args, *kwargs.values()))]),
    )
    if trace.depth >= _REPEATS:
        alike = [
            other for other in trace.frames if other.scope is scope and other.entered[1] == frame.entered[1]
        ]
        if frame.is_users and len({other.entered[0] for other in alike}) >= _REPEATS:
            raise Unsupported(f"the recursion of `{scope.name}` ends only on a tensor's value")
    frame.locals.update(_bind_arguments(scope, args, kwargs, default))
    if frame.is_users and not trace.parameter_names:
        for name in scope.parameters:
            trace.parameter_names |= {
                path: name for path, value in trace.arguments if value is frame.locals[name]
            }
    return statements.run_function(trace, frame)


def _outline(argument: Any) -> Any:
    """What is static about an argument. Recursion that does not change this is not getting anywhere."""
    if isinstance(argument, (Box, Number)):
        return type(argument), (argument._value if isinstance(argument, Box) else argument.value).type
    if isinstance(argument, (list, tuple)):
        return len(argument)
    return repr(argument) if type(argument) in purity.ATOMS else id(argument)


def _bind_arguments(scope: Scope, args: Args, kwargs: Kwargs, default: Callable[[str, Any], Any]) -> Kwargs:
    spec: ast.arguments = scope.node.args
    positional = [argument.arg for argument in (*spec.posonlyargs, *spec.args)]
    by_keyword = [argument.arg for argument in (*spec.args, *spec.kwonlyargs)]
    bound = dict(zip(positional, args))
    extra = {name: value for name, value in kwargs.items() if name not in by_keyword}
    twice = [name for name in kwargs if name in by_keyword and name in bound]
    if twice or (extra and not spec.kwarg) or (len(args) > len(positional) and not spec.vararg):
        raise Raised(
            TypeError(f"{scope.name}() cannot take {len(args)} positional arguments and {list(kwargs)}")
        )
    for name in (*positional, *by_keyword):
        if name not in bound:
            bound[name] = kwargs[name] if name in kwargs and name in by_keyword else default(name, ABSENT)
            if bound[name] is ABSENT:
                raise Raised(TypeError(f"{scope.name}() is missing the argument {name!r}"))
    if spec.vararg:
        bound[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        bound[spec.kwarg.arg] = extra
    return bound


def _call_higher_order(trace: Trace, function: Any, args: Args) -> Any:
    def callback(*inner: Any) -> Any:
        builder = state.interpreter
        while isinstance(builder, Tape):
            builder = builder.below
        if builder is trace.builder:
            with trace.keeping(*inner):
                return call(trace, args[0], inner, {})
        assert isinstance(builder, Builder)
        return _call_bprop(trace, builder, args[0], inner)

    with trace.keeping(*args):
        return static.attempt(function, callback, *args[1:])


def _call_bprop(trace: Trace, region: Builder, bprop: Any, args: Args) -> Any:
    with trace.region(region):
        result = control.sealed(trace, lambda: call(trace, bprop, args, {}), "a `bprop`")
    if trace.taping and any(node.primitive is check for node in Graph((), tuple(region.nodes), ()).walk()):
        raise Unsupported("a `bprop` may raise in a backward pass that Python could not run again")
    return result
