"""What may be run at compile time, what may be parsed, and what only Python may call."""

from __future__ import annotations

import builtins
import enum
import math
import os
import sys
import types
from typing import Any

import numpy as np

from graphcell.ir.dtypes import DType
from graphcell.ir.places import Place
from graphcell.tensor.initializers import Initializer
from graphcell.tensor.primitive import Primitive

_PURE_BUILTINS = frozenset(
    getattr(builtins, name)
    for name in (
        "abs ascii bin bool bytes chr complex divmod float format frozenset hex int issubclass len max "
        "min oct ord pow range repr round sorted str sum"
    ).split()
)
_PURE_MODULES = frozenset({"math", "cmath", "_operator", "fractions", "statistics", "numpy"})
_NUMPY_IMPURE_PACKAGES = ("numpy.random", "numpy.testing", "numpy.ctypeslib", "numpy.ma", "numpy.lib.npyio")
_NUMPY_IMPURE_WORDS = ("load", "save", "file", "txt", "regex", "err", "print", "bufsize", "memmap", "config")
_NUMPY_WRITERS = frozenset(
    "copyto put putmask place put_along_axis fill_diagonal info show_runtime test frombuffer from_dlpack "
    "nditer nested_iters vectorize frompyfunc at".split()
)
# Methods of arrays that change the array, or the world.
ARRAY_WRITERS = frozenset("fill sort partition put resize setfield setflags byteswap __setitem__".split())
_ARRAY_IO = frozenset({"tofile", "dump"})
_WRITING_OPERATORS = frozenset(
    "setitem delitem call iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift "
    "iconcat".split()
)
_WRITING_KEYWORDS = frozenset({"out", "overwrite_input"})

_INDEX_TRICKS = frozenset(map(type, (np.r_, np.c_, np.s_, np.mgrid, np.ogrid)))
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)})
IMMUTABLE_TYPE = 1 << 8  # among a class's `__flags__`
_STANDARD_LIBRARY = os.path.dirname(enum.__file__)
_IMMUTABLE = (np.generic, np.dtype, np.finfo, np.iinfo, DType, Place, frozenset, types.UnionType)
C_CALLABLES = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, types.MethodWrapperType, np.ufunc, type(np.sum)),
)


# Operators take these as they are. What one does follows from its attributes.
SETTINGS_OBJECTS = (Primitive, Initializer)


def is_atom(value: Any) -> bool:
    """An immutable value that is compared, not identified."""
    return type(value) in ATOMS or (isinstance(value, _IMMUTABLE) and not isinstance(value, np.void))


def is_plain_data(value: Any) -> bool:
    """A static value that pure functions may be given, and whose own methods are pure."""
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return is_atom(value) or _package(type(value)) == "fractions" or type(value) in _INDEX_TRICKS


def is_fixed(value: Any) -> bool:
    """An object that stands for itself in a trace, and is guarded by identity."""
    if isinstance(value, types.FunctionType):
        return not can_parse(value)
    return (
        isinstance(value, (type, types.ModuleType, enum.Enum, *C_CALLABLES))
        or type(value) is object
        or type(value) in _INDEX_TRICKS
    )


def _module(thing: Any) -> str:
    module = getattr(thing, "__module__", None)
    return module if isinstance(module, str) else ""


def _package(thing: Any) -> str:
    return _module(thing).partition(".")[0]


def _home(function: Any) -> str:
    """The module that defines a function. `functools.wraps` changes `__module__`, but not this."""
    return (
        function.__globals__.get("__name__", "")
        if isinstance(function, types.FunctionType)
        else _module(function)
    )


def is_operator(function: Any) -> bool:
    """graphcell's own function or class over tensors, which is called on traced ones."""
    return _home(function).startswith(("graphcell.tensor.", "graphcell.ir."))


def is_users_class(cls: type) -> bool:
    """Neither built in nor graphcell's own."""
    return not cls.__flags__ & IMMUTABLE_TYPE and _package(cls) not in ("graphcell", "abc", "typing")


def overridden_operator(cls: type) -> str | None:
    """A special method that a user's subclass of Tensor defines, and that operators would call unparsed."""
    for owner in cls.__mro__:
        if _package(owner) != "graphcell":
            for name, member in vars(owner).items():
                if name.startswith("__") and name != "__init__" and isinstance(member, types.FunctionType):
                    return name
    return None


def is_pure(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether this call only computes its result from its arguments."""
    if _WRITING_KEYWORDS & kwargs.keys():
        return False
    if isinstance(function, np.ufunc):
        return len(args) <= function.nin
    name = getattr(function, "__name__", "")
    if name.strip("_") in _WRITING_OPERATORS:
        return False
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        is_data = issubclass(cls, (*ATOMS, *_IMMUTABLE, np.ndarray, np.ufunc))
        return is_data and name not in ARRAY_WRITERS | _ARRAY_IO | {"at"}
    if _package(function) == "numpy":
        if _module(function).startswith(_NUMPY_IMPURE_PACKAGES) or name in _NUMPY_WRITERS:
            return False
        in_place = name == "nan_to_num" and not kwargs.get("copy", len(args) < 2)
        return not in_place and not any(word in name for word in _NUMPY_IMPURE_WORDS)
    if isinstance(function, type) and issubclass(function, (np.generic, Place)):
        return True
    return _home(function).partition(".")[0] in _PURE_MODULES or any(function is f for f in _PURE_BUILTINS)


def only_iterates(function: Any) -> bool:
    """Whether a pure function cannot tell a list from another iterable."""
    return function in (frozenset, bytes, math.fsum, np.fromiter) or _package(function) == "statistics"


def can_parse(function: Any) -> bool:
    """Operators, the standard library and the NumPy family are never parsed."""
    if not isinstance(function, types.FunctionType):
        return False
    package = _home(function).partition(".")[0]
    if package in ("numpy", "scipy", "ml_dtypes") or is_operator(function):
        return False
    if package not in sys.stdlib_module_names:
        return True
    # A user's module may have the name of a standard one.
    file = function.__globals__.get("__file__") or _STANDARD_LIBRARY
    return not file.startswith(_STANDARD_LIBRARY)


def is_foreign(function: types.FunctionType) -> bool:
    """From an installed library that knows nothing of graphcell: worth inlining, but not splitting."""
    if f"{os.sep}site-packages{os.sep}" not in function.__code__.co_filename:
        return False
    homes = (
        v.__name__ if isinstance(v, types.ModuleType) else _module(type(v))
        for v in function.__globals__.values()
    )
    named = (_module(v) for v in function.__globals__.values() if isinstance(v, (type, types.FunctionType)))
    return not any(name.partition(".")[0] == "graphcell" for name in (*homes, *named))
