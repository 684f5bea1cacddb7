"""Names that a module imports on first use, which keeps `import graphcell` quick."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def on_first_use(module: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `homes` gives the module that defines each name, or that it names."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home = importlib.import_module(f"graphcell.{homes[name]}")
        found = home if homes[name] == name else getattr(home, name)
        setattr(sys.modules[module], name, found)
        return found

    return find
