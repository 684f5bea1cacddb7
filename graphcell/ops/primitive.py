"""What users need to define operators of their own."""

from graphcell.tensor.primitive import Primitive
from graphcell.transforms.composite import constexpr

__all__ = ["Primitive", "constexpr"]
