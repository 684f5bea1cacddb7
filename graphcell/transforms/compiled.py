"""The entry into compiled code, and `ms_function`."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Callable, Sequence
from typing import Any

from graphcell.context import GRAPH_MODE, ParallelMode, _parallel, _settings
from graphcell.frontend import source
from graphcell.frontend.dispatch import CheckFailed, Program, current, is_ordinary, repeat_in_python
from graphcell.frontend.guards import MISS
from graphcell.frontend.protocol import Scoped, parsed_as
from graphcell.ir.dtypes import DType
from graphcell.ir.origin import is_own_file
from graphcell.ir.types import Shape
from graphcell.tensor.tensor import Tensor
from graphcell.transforms import pipeline

_FULL_TRACEBACKS = os.environ.get("GRAPHCELL_FULL_TRACEBACK") == "1"
_BOUND = (types.MethodType, functools.partial)
_JIT_CHOICES: dict[str, tuple[Any, ...]] = {
    "fullgraph": (False, True),
    "capture_mode": ("ast", "bytecode"),
    "jit_level": ("O0", "O1", "O2"),
    "dynamic": (0, 1),
    "backend": ("", "ms_backend"),
}
Signature = tuple[tuple[Shape, DType], ...]


class Compilable:
    """An object whose call means `_invoke`, which is compiled in graph mode and run as it is otherwise."""

    # A slot, so that copies, pickles and `vars` leave the compiled code out.
    __slots__ = ("__dict__", "__weakref__", "_compiled")
    _compiled: Program
    _always_compiles = False
    _strict = False
    _changing: tuple[int, ...] = ()  # positions of numbers that are inputs from the first compilation on

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    @parsed_as("_invoke")
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            # Most calls repeat the last one, and a small one would spend most of its time in `_call`.
            version, run = self._program().latest
            result: Any = MISS
            if (
                version == _settings.version
                and (self._always_compiles or _settings.mode == GRAPH_MODE)
                and is_ordinary()
            ):
                try:
                    result = run(self._invoke, args, kwargs)
                except CheckFailed as failure:
                    result = failure  # so that the error which Python raises is not chained to it
            if type(result) is CheckFailed:
                return repeat_in_python(result, (self._invoke, args, kwargs), self._strict)
            return self._call(args, kwargs) if result is MISS else result
        except Exception as error:
            hide_own_frames(error)
            raise

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if current.eager or not (self._always_compiles or _settings.mode == GRAPH_MODE):
            return self._invoke(*args, **kwargs)
        is_alone = _parallel.device_num == 1 or _parallel.parallel_mode == ParallelMode.STAND_ALONE
        return self._call_compiled(args, kwargs, is_entry=is_alone)

    def _call_compiled(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_entry: bool = False, strict: bool = False
    ) -> Any:
        program = self._program()
        site = program.site(type(self))
        if self._changing:
            site.history.changing.update(f"args[{position}]" for position in self._changing)
        return program.call(site, self._invoke, args, kwargs, self._strict or strict, is_entry)

    def _program(self) -> Program:
        try:
            return _compiled_of(self)
        except AttributeError:
            object.__setattr__(self, "_compiled", new_program(getattr(self, "__name__", type(self).__name__)))
            return self._compiled

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


_compiled_of = vars(Compilable)["_compiled"].__get__  # passes by a subclass's `__getattr__`


def new_program(name: str) -> Program:
    return Program(name, pipeline.build)


def hide_own_frames(error: BaseException) -> None:
    """Leave the user's frames in the traceback. A failed `assert` of graphcell's own keeps them all."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    own = [is_own_file(entry.tb_frame.f_code.co_filename) for entry in entries]
    if _FULL_TRACEBACKS or (isinstance(error, AssertionError) and own[-1]):
        return
    kept = None
    for entry, is_own in zip(reversed(entries), reversed(own)):
        if not is_own:
            kept = types.TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


class CompiledFunction(Compilable):
    """What `ms_function` gives."""

    _always_compiles = True

    def __init__(self, function: Callable[..., Any], signature: Signature, strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        source.remember(function)
        self._function, self._signature, self._strict = function, signature, strict
        # As a class's attribute, a function gets the instance. A Cell or a bound method does not.
        self._binds = hasattr(type(function), "__get__") and not isinstance(function, _BOUND)

    def _invoke(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._signature:
            given = tuple((arg.shape, arg.dtype) for arg in args if isinstance(arg, Tensor))
            if given != self._signature:
                raise ValueError(
                    f"The input_signature asks for {self._signature}, but the call gives {given}."
                )
        return self._function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return types.MethodType(self, instance) if instance is not None and self._binds else self

    def __reduce__(self) -> Any:
        """Like a function, it is pickled by name and is its own copy. A bound object is copied with it."""
        if self._binds and hasattr(self, "__qualname__"):
            return self.__qualname__
        return CompiledFunction, (self._function, self._signature, self._strict)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"


def ms_function(
    fn: Callable[..., Any] | None = None,
    obj: Any = None,
    input_signature: Tensor | Sequence[Tensor] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """Compile a function or a method, in either mode. Use it as a decorator, with or without arguments.

    `obj` is bound as the first argument. The tensors among the arguments must have the shapes and dtypes
    of `input_signature`. With `strict`, code that only Python can run raises `FallbackError`.
    A Cell gives a function that calls it. A Cell's class is returned, with its `construct` compiled.
    """
    if fn is None:
        return lambda fn: ms_function(fn, obj, input_signature, strict=strict)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(ms_function(fn.__func__, obj, input_signature, strict=strict))
    if isinstance(fn, type) and issubclass(fn, Scoped):
        cell_class: Any = fn
        cell_class.construct = ms_function(cell_class.construct, obj, input_signature, strict=strict)
        return cell_class
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"ms_function compiles a function, a method or a Cell, not {fn!r}.")
    if not isinstance(strict, bool):
        raise TypeError(f"strict must be True or False, got {strict!r}.")
    is_bound = obj is None or getattr(fn, "__self__", None) is obj
    return CompiledFunction(
        fn if is_bound else types.MethodType(fn, obj), _signature(input_signature), strict
    )


def _signature(given: Any) -> Signature:
    tensors = () if given is None else given if isinstance(given, (tuple, list)) else [given]
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(f"input_signature must be a Tensor or a sequence of Tensors, got {given!r}.")
    return tuple((tensor.shape, tensor.dtype) for tensor in tensors)


def jit(
    fn: Callable[..., Any] | None = None,
    input_signature: Any = None,
    *,
    strict: bool = False,
    fullgraph: bool = False,
    capture_mode: str = "ast",
    jit_level: str = "O0",
    dynamic: int = 0,
    backend: str = "",
) -> Any:
    """The 2.x name of `ms_function`, in which `fullgraph` means `strict`. `jit.to_static` is a third name.

    `capture_mode`, `jit_level`, `dynamic` and `backend` only tune MindSpore's speed, and have no effect.
    """
    tuning = {"capture_mode": capture_mode, "jit_level": jit_level, "dynamic": dynamic, "backend": backend}
    for name, value in (tuning | {"fullgraph": fullgraph}).items():
        if value not in _JIT_CHOICES[name]:
            raise ValueError(f"jit: {name} must be one of {_JIT_CHOICES[name]}, got {value!r}.")
    return ms_function(fn, None, input_signature, strict=strict or bool(fullgraph))


jit.to_static = jit  # type: ignore[attr-defined]
