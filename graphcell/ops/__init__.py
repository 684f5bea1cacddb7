"""MindSpore's import path for operators: everything in its four modules. Nothing is defined here."""

import typing as _typing

from graphcell.ops import composite, functional, operations, primitive
from graphcell.ops.composite import *  # noqa: F403
from graphcell.ops.functional import *  # noqa: F403
from graphcell.ops.operations import *  # type: ignore[no-redef]  # noqa: F403
from graphcell.ops.primitive import *  # noqa: F403

if not _typing.TYPE_CHECKING:  # a type checker would take a computed list to be empty
    __all__ = sorted({*composite.__all__, *functional.__all__, *operations.__all__, *primitive.__all__})
