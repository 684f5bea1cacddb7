"""Transforms of any column: an array goes in, and an array comes out."""

from graphcell.dataset.transforms import c_transforms
from graphcell.dataset.transforms.c_transforms import Compose, OneHot, TypeCast

__all__ = ["Compose", "OneHot", "TypeCast", "c_transforms"]
