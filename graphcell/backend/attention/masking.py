"""Proves that keys which a mask rules out add nothing to any result, so that a kernel may leave them out.

Masks are data, so the proof has conditions, which the kernel tests as it runs. A key is masked if its logit
is below `MASKED` whatever its score. Its weight is then exactly zero, as long as the row has a logit above
`UNMASKED`. And zero stays zero through products with numbers that are not too large to be finite.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphcell.backend.attention.kernel import Attention, Scores
from graphcell.backend.loops.expressions import Apply, Buffer, Constant, Expr, Load, loads, walk
from graphcell.ir import dtypes
from graphcell.ir.primitives.elementwise import add, div, maximum

MASKED, UNMASKED = -5000.0, -4000.0  # exp of their difference is zero even in float64
LARGEST_OPERAND = 1e6
LARGEST_ROW_VALUE = 1e15
_MONOTONE = ("add", "sub", "mul", "div", "neg", "convert", "select")


@dataclass(frozen=True)
class Masking:
    logits: Expr  # rises or falls with the result of `scores`
    scores: Scores
    maximum: Buffer  # of the row's logits
    row_values: list[Expr]  # which must stay below `LARGEST_ROW_VALUE`


def find_masking(kernel: Attention) -> Masking | None:
    if not kernel.reductions:
        return None
    first, *sums = kernel.reductions
    read = {load.buffer for load in loads([first.value])}
    scores = [scores for scores in kernel.scores if scores.result.buffer in read]
    if first.reducer is not maximum or len(scores) != 1 or len(read & kernel.private) > 1:
        return None
    scored = _depending_on(scores[0].result.buffer, first.value)
    has_mask = not kernel.varying.isdisjoint(set(walk([first.value])) - scored)
    if not has_mask or not all(_is_monotone(expr, scored) for expr in scored):
        return None
    masking = Masking(first.value, scores[0], first.buffer, [])
    terms = [*[store.value for store in sums], *[mixture.weights for mixture in kernel.mixtures]]
    all_add = all(store.reducer is add for store in sums)
    bounds = _Bounds(kernel, masking)
    return masking if all_add and all(bounds.of(term) == 0 for term in terms) else None


def _depending_on(buffer: Buffer, root: Expr) -> set[Expr]:
    return {expr for expr in walk([root]) if any(load.buffer is buffer for load in loads([expr]))}


def _is_monotone(expr: Expr, scored: set[Expr]) -> bool:
    if not isinstance(expr, Apply):
        return isinstance(expr, Load)
    position, *more = [i for i, operand in enumerate(expr.operands) if operand in scored]
    name = expr.primitive.name
    return name in _MONOTONE and expr.dtype.kind == "float" and not more and (name, position) != ("div", 1)


class _Bounds:
    """How large each expression can be at a masked key. Infinity means that it may be anything, or NaN."""

    def __init__(self, kernel: Attention, masking: Masking) -> None:
        self._varying, self._masking = kernel.varying, masking
        self._scores = {
            s.result.buffer: 2 * s.keys.feature.extent * LARGEST_OPERAND**2 for s in kernel.scores
        }
        self._known: dict[Expr, float] = {}

    def of(self, expr: Expr) -> float:
        if expr not in self._known:
            bound = self._compute(expr) if expr.dtype.kind == "float" else math.inf
            self._known[expr] = bound if bound < (6e4 if expr.dtype is dtypes.float16 else 1e38) else math.inf
        return self._known[expr]

    def _compute(self, expr: Expr) -> float:
        if isinstance(expr, Constant):
            return abs(expr.value)
        if expr not in self._varying:
            self._masking.row_values.append(expr)
            return LARGEST_ROW_VALUE
        if not isinstance(expr, Apply):
            return self._scores.get(expr.buffer, math.inf) if isinstance(expr, Load) else math.inf
        match expr.primitive.name, expr.operands:
            case "exp", (Apply(_, difference, (logits, Load(highest))),):
                is_weight = logits is self._masking.logits and highest is self._masking.maximum
                return 0 if is_weight and difference.name == "sub" else math.inf
            case "mul", (x, y):
                return self.of(x) * self.of(y)
            case "div", (x, Constant(_, divisor)) if divisor:
                return self.of(x) / abs(divisor)
            case "div", (x, y) if y not in self._varying:
                return self.of(x) * self.of(Apply(y.dtype, div, (Constant(y.dtype, 1.0), y)))
            case (("add" | "sub"), (x, y)) | ("select", (_, x, y)):
                return self.of(x) + self.of(y)
            case (("neg" | "convert"), (x,)):
                return 1 if x.dtype.kind == "bool" else self.of(x)
        return math.inf
