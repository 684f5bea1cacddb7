"""The part of `Cell` that concerns several devices."""

from __future__ import annotations


class ParallelCell:
    """A base class of `Cell`."""

    phase = "train"
