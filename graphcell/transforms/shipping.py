"""Pickles a call for other processes, with all that they need to compile it as this one would."""

from __future__ import annotations

import copyreg
import dis
import importlib.machinery
import io
import linecache
import marshal
import pickle
import random
import sys
import types
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import cloudpickle
import numpy as np

from graphcell import context
from graphcell.frontend import source
from graphcell.parallel import algorithm
from graphcell.tensor import random as streams
from graphcell.transforms.compiled import CompiledFunction

_KNOBS = (algorithm._algorithm, algorithm.cost_model)


class Shipment:
    """Both sides list the classes and functions of the call in the same order.

    An answer names them by position. cloudpickle would send a class back, and overwrite the original's
    methods with copies that no longer see its module's globals.
    """

    def __init__(self, definitions: list[Any]) -> None:
        self._definitions = definitions

    @staticmethod
    def pack(call: Callable[[], Any]) -> tuple[Shipment, bytes]:
        file = io.BytesIO()
        pickler = _CallPickler(file)
        try:
            pickler.dump(_process_state())
            pickler.dump(call)
            definitions = list(pickler.definitions)
            pickler.dump((definitions, _sources(definitions)))
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
        return Shipment(definitions), file.getvalue()

    @staticmethod
    def unpack(data: bytes) -> tuple[Shipment, Callable[[], Any]]:
        """This process takes on the sender's settings and random state."""
        unpickler = pickle.Unpickler(io.BytesIO(data))
        state, call, (definitions, sources) = (unpickler.load() for _ in range(3))
        _adopt_state(**state)
        for file, texts in sources.items():
            source._texts[file] = texts
            if texts and not linecache.getlines(file):  # a notebook's cell, for tracebacks
                linecache.cache[file] = (len(texts[-1]), None, texts[-1].splitlines(keepends=True), file)
        return Shipment(definitions), call

    def dump_answer(self, answer: Any) -> bytes:
        file, positions = io.BytesIO(), {id(each): k for k, each in enumerate(self._definitions)}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return positions.get(id(value))

        Pickler(file).dump(answer)
        return file.getvalue()

    def load_answer(self, data: bytes) -> Any:
        definitions = self._definitions

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: int) -> Any:
                return definitions[position]

        return Unpickler(io.BytesIO(data)).load()


class _CallPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.definitions: list[Any] = []
        self.registered: list[types.ModuleType] = []
        self._importable: dict[str, bool] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle would drop the file's name, and so the source
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | types.FunctionType | CompiledFunction):
            has_name = self._is_importable(getattr(value, "__module__", None)) and _is_found(value)
            self.definitions.append(value)
            if isinstance(value, CompiledFunction) and not has_name:
                return copyreg.__newobj__, (CompiledFunction,), vars(value)  # type: ignore[attr-defined]
        elif isinstance(value, types.ModuleType):
            self._is_importable(value.__name__)
        reduced = super().reducer_override(value)
        if isinstance(value, types.FunctionType) and reduced is not NotImplemented:
            _, slots = reduced[2]
            slots["__globals__"].update(_read_by_class_bodies(value))
        return reduced

    def _is_importable(self, name: str | None) -> bool:
        """What another process cannot import goes by value."""
        if name is None or name == "__main__" or name not in sys.modules:
            return False
        if name not in self._importable:
            self._importable[name] = _can_import(name)
            if not self._importable[name] and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.registered.append(sys.modules[name])
        return self._importable[name]


def _read_by_class_bodies(function: types.FunctionType) -> dict[str, Any]:
    """The globals that the classes inside a function use, which cloudpickle overlooks."""
    instructions = (
        each for code in source._nested_code(function.__code__) for each in dis.get_instructions(code)
    )
    names = {each.argval for each in instructions if each.opname == "LOAD_NAME"}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _is_found(definition: Any) -> bool:
    found = sys.modules[definition.__module__]
    for part in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, part, None)  # type: ignore[assignment]
    return found is definition


def _can_import(name: str) -> bool:
    """Not a module that was loaded from a path, as pytest may, nor one whose import is what launches."""
    module, (package, _, _) = sys.modules[name], name.rpartition(".")
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        return False
    if package in sys.modules and not _can_import(package):
        return False
    if module.__name__ != name or getattr(module, "__spec__", None) is None:
        return bool(package) or name in sys.stdlib_module_names  # its package makes it
    path = getattr(sys.modules.get(package), "__path__", None)
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec: importlib.machinery.ModuleSpec | None = next(filter(None, specs), None)
    return spec is not None or bool(package and not getattr(module, "__file__", None))


def _sources(definitions: list[Any]) -> dict[str, list[str]]:
    functions = {
        each.__code__.co_filename: each for each in definitions if isinstance(each, types.FunctionType)
    }
    for function in functions.values():
        source.remember(function)
    return {file: source._texts[file] for file in functions}


def _process_state() -> dict[str, Any]:
    return {
        "settings": asdict(context._settings),
        "parallel": asdict(context._parallel),
        "knobs": [knobs._values for knobs in _KNOBS],
        "generators": (
            streams._seed,
            streams._global_stream.copy(),
            np.random.get_state(),
            random.getstate(),
        ),
        "argv": sys.argv,
    }


def _adopt_state(settings: Any, parallel: Any, knobs: Any, generators: Any, argv: list[str]) -> None:
    context.set_context(**settings)
    context.set_auto_parallel_context(**parallel)
    for own, values in zip(_KNOBS, knobs):
        own.set(**values)
    streams._seed, stream, numpy_state, python_state = generators
    streams._global_stream.assign_value(stream)
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    sys.argv = argv
