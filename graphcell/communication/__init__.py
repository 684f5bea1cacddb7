"""Ranks and groups, under MindSpore's names. The operators that use them are in `graphcell.ops`."""

from graphcell.communication import management
from graphcell.communication.management import *  # noqa: F403

__all__ = management.__all__
