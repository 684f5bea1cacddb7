"""MindSpore's import path for operators: everything in its four modules. Nothing is defined here."""

from graphcell.ops import composite, functional, operations, primitive
from graphcell.ops.composite import *  # noqa: F403
from graphcell.ops.functional import *  # noqa: F403
from graphcell.ops.operations import *  # noqa: F403
from graphcell.ops.primitive import *  # noqa: F403

__all__ = sorted({*composite.__all__, *functional.__all__, *operations.__all__, *primitive.__all__})
