"""MindSpore's import path for Parameters."""

from graphcell.tensor.parameter import Parameter, ParameterTuple

__all__ = ["Parameter", "ParameterTuple"]
