"""Einstein summation, as a chain of batched matrix products."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from graphcell.ir import dtypes
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.elementwise import cast
from graphcell.ir.primitives.indexing import gather
from graphcell.ir.primitives.sources import iota
from graphcell.ir.primitives.views import reshaped
from graphcell.ir.values import Value
from graphcell.tensor import reducing, shaping
from graphcell.tensor.arguments import kind_of

Labels = tuple[Hashable, ...]  # letters, and for the axes of an ellipsis their distance from its end

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    value: Value
    labels: Labels

    def size(self, labels: Sequence[Hashable]) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[Hashable]) -> Value:
        return shaping.transpose(self.value, [self.labels.index(label) for label in labels])

    def keeping(self, needed: Collection[Hashable]) -> _Term:
        """Summed over its other labels."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        value = cast(reducing.total(self.value, axes), self.value.dtype) if axes else self.value
        return _Term(value, tuple(label for label in self.labels if label in needed))


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's einsum, for operands of one dtype."""
    inputs, output = _parsed(equation, operands)
    sizes: dict[Hashable, int] = {}
    for operand, labels in zip(operands, inputs):
        for label, size in zip(labels, operand.shape):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"the subscript {name!r} has the sizes {sizes[label]} and {size}")
    terms = [_distinct(operand, labels, sizes) for operand, labels in zip(operands, inputs)]
    for positions in _order(terms, output):
        chosen = [terms.pop(position) for position in sorted(positions, reverse=True)][::-1]
        while len(chosen) > 1:
            needed = {*output, *[label for term in (*terms, *chosen[2:]) for label in term.labels]}
            chosen[:2] = [_contracted(chosen[0], chosen[1], needed)]
        terms += chosen
    return terms[0].keeping(output).arranged(output)


def _parsed(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    if not isinstance(equation, str):
        raise TypeError(f"the equation must be a str, not {kind_of(equation)}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(operands):
        raise ValueError(f"{equation!r} is for {left.count(',') + 1} operand(s), not {len(operands)}")
    inputs = []
    for subscripts, operand in zip(left.split(","), operands):
        inputs.append(_labels(subscripts, operand.ndim - len(subscripts.replace("...", ""))))
        if len(inputs[-1]) != operand.ndim:
            raise ValueError(f"the subscripts {subscripts!r} do not fit {operand.ndim} dimension(s)")
    given = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(sorted(x for x in given if isinstance(x, str) and given.count(x) == 1))
    output = _labels(right, len({label for label in given if isinstance(label, int)}))
    if len(set(output)) < len(output) or not set(output) <= set(given):
        raise ValueError(f"the result's subscripts {right!r} must be distinct, and be among the operands'")
    return inputs, output


def _labels(subscripts: str, spare: int) -> Labels:
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ValueError(f"subscripts are letters and at most one `...`, not {subscripts!r}")
    return (*match[1], *range(spare if match[2] else 0, 0, -1), *match[3])


def _distinct(x: Value, labels: Labels, sizes: dict[Hashable, int]) -> _Term:
    """Without the axes that broadcast, and with the diagonal of those that share a label."""
    kept = [(label, size) for label, size in zip(labels, x.shape) if size == sizes.get(label, 1)]
    x, labels = reshaped(x, [size for _, size in kept]), tuple(label for label, _ in kept)
    for label in [label for label in dict.fromkeys(labels) if labels.count(label) > 1]:
        same = [axis for axis, other in enumerate(labels) if other == label]
        others = [axis for axis in range(x.ndim) if axis not in same]
        steps = iota(type=x.type.with_dtype(dtypes.int64).with_shape((x.shape[same[0]],)), axis=0)
        x = gather(shaping.transpose(x, same + others), *[steps] * len(same), axis=0)
        labels = (label, *[labels[axis] for axis in others])
    return _Term(x, labels)


def _order(terms: Sequence[_Term], output: Labels) -> list[tuple[int, ...]]:
    """Which terms to multiply at each step. NumPy plans it from the shapes."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    numbers: dict[Hashable, int] = {}

    def numbered(labels: Labels) -> list[int]:
        return [numbers.setdefault(label, len(numbers)) for label in labels]

    stand_in = functools.partial(np.broadcast_to, 0.0)
    arguments = [part for term in terms for part in (stand_in(term.value.shape), numbered(term.labels))]
    return np.einsum_path(*arguments, numbered(output), optimize="greedy")[0][1:]


def _contracted(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    a, b = a.keeping({*needed, *b.labels}), b.keeping({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    rows, columns = ([x for x in term.labels if x not in batch + summed] for term in (a, b))
    leading = [a.size([label]) for label in batch]

    def matrices(term: _Term, own: list[Hashable]) -> Value:
        return reshaped(term.arranged(batch + own + summed), (*leading, term.size(own), term.size(summed)))

    product = matmul(matrices(a, rows), matrices(b, columns), transpose_a=False, transpose_b=True)
    shape = leading + [a.size([label]) for label in rows] + [b.size([label]) for label in columns]
    return _Term(reshaped(product, shape), (*batch, *rows, *columns))
