"""MindSpore's import path for the collective operators."""

from graphcell.tensor.operators.collectives import *  # noqa: F403
