"""One of MindSpore's import paths for operators. Each of them has all."""

from graphcell.ops.operations import *  # noqa: F403
