"""Tensor's methods, by family. Each family is one of its base classes."""

from graphcell.tensor.methods.arithmetic import Arithmetic
from graphcell.tensor.methods.casts import Casts
from graphcell.tensor.methods.in_place import InPlace
from graphcell.tensor.methods.readable import Readable
from graphcell.tensor.methods.reductions import Reductions
from graphcell.tensor.methods.shapes import Shapes
from graphcell.tensor.methods.shorthands import Shorthands

__all__ = ["Arithmetic", "Casts", "InPlace", "Readable", "Reductions", "Shapes", "Shorthands"]
