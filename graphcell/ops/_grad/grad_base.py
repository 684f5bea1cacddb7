"""MindSpore's import path for the registry of users' gradients."""

from graphcell.tensor.user_primitives import bprop_getters

__all__ = ["bprop_getters"]
