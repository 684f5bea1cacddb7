"""Tensor, Parameter, and the generous operators that are written on the IR's strict primitives.

Everything here works the same on concrete and on traced tensors, because it only calls `bind`. The
frontend does not parse this package: it calls it.
"""
