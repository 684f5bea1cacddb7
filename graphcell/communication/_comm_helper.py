"""MindSpore's other import path for `GlobalComm`."""

from graphcell.tensor.groups import GlobalComm

__all__ = ["GlobalComm"]
