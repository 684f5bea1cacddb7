"""What users need to define operators of their own."""

from graphcell.tensor.primitive import Primitive
from graphcell.tensor.user_primitives import PrimitiveWithInfer, prim_attr_register
from graphcell.transforms.composite import constexpr

__all__ = ["Primitive", "PrimitiveWithInfer", "constexpr", "prim_attr_register"]
