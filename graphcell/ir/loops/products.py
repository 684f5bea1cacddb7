"""When and how the products of many steps become one, in a loop or written out."""

from __future__ import annotations

from collections.abc import Iterable

from graphcell.ir.graph import Node, Uses
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import add
from graphcell.ir.primitives.views import reshaped, slice_axis, transpose
from graphcell.ir.values import Value, Var

_FEW_ROWS = 128  # a product with more is efficient by itself
_MOST_BYTES = 1 << 26  # of the sequences that are made only for speed


def is_worth_merging(node: Node, steps: int, is_summed: bool = False) -> bool:
    """Of a product whose right operand is the same in each step, or whose results are summed."""
    if node.primitive is not matmul:
        return False
    (a, b), (result,) = node.inputs, node.outputs
    rows = a.shape[0 if node.params["transpose_a"] else -1] if is_summed else result.shape[0]
    nbytes = steps * (a.type.nbytes + (b if is_summed else result).type.nbytes)
    return a.ndim == 2 and a.type.size * b.type.size > 0 and rows <= _FEW_ROWS and nbytes <= _MOST_BYTES


def terms_of(terms: Iterable[Var], uses: Uses) -> list[Var]:
    """Those of their sum, with each partial sum that nothing else reads taken apart."""
    found, pending = [], list(terms)[::-1]
    while pending:
        term = pending.pop()
        if uses.only_user(term) and (node := uses.made_by(add, term)) and node.origin.backward:
            pending += node.inputs[::-1]
        else:
            found.append(term)
    return found


def steps_of(x: Value, axis: int, first: int, count: int) -> Value:
    """The sequence of `count` consecutive positions along `axis`."""
    part = slice_axis(x, axis, first, first + count)
    return transpose(part, perm=(axis, *range(axis), *range(axis + 1, x.ndim)))


def along(sequence: Value, axis: int) -> Value:
    """The sequence with its steps moved to `axis`."""
    return transpose(sequence, perm=(*range(1, axis + 1), 0, *range(axis + 1, sequence.ndim)))


def each_times(product: Node, sequence: Value, weight: Value) -> Value:
    """The sequence of the product's results, from that of its left operands."""
    rows = _rows(sequence, product.params["transpose_a"])
    results = matmul(rows, weight, transpose_a=False, transpose_b=product.params["transpose_b"])
    return reshaped(results, (sequence.shape[0], *product.outputs[0].shape))


def summed(product: Node, lefts: Value, rights: Value) -> Value:
    """The sum of the product's results, from the sequences of its operands."""
    a, b = _rows(lefts, not product.params["transpose_a"]), _rows(rights, product.params["transpose_b"])
    return matmul(a, b, transpose_a=True, transpose_b=False)


def _rows(sequence: Value, is_transposed: bool) -> Value:
    """The matrices of all steps, one below the other."""
    sequence = transpose(sequence, perm=(0, 2, 1)) if is_transposed else sequence
    return reshaped(sequence, (sequence.shape[0] * sequence.shape[1], sequence.shape[2]))
