"""What a rule knows: the term for each value so far, and how the value was made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphcell.exchange.onnx.writer import Term, Writer
from graphcell.ir.graph import Graph, Node, trace
from graphcell.ir.origin import Origin
from graphcell.ir.values import Var

_COMMUTATIVE = ("add", "mul", "maximum", "and")


class ExportError(RuntimeError):
    """A network does something that the file format cannot express. The message names the line."""


def refusal(reason: str, origin: Origin) -> ExportError:
    where = origin if origin.file else origin.cell_path
    return ExportError(f"Cannot export to ONNX: {reason}." + (f"\n  {where}" if where else ""))


@dataclass(frozen=True)
class Along:
    """In a pattern: a value that lies along `axes`, fits `pattern`, and is repeated over the other axes."""

    axes: Callable[[int], Sequence[int]]  # from the number of dimensions
    pattern: Any


class Scope:
    """One graph while it is translated.

    ONNX's operators broadcast and the IR's do not. So a value's term may be any tensor that broadcasts to it,
    and is expanded only for an operator that needs it `whole`.
    """

    def __init__(
        self, writer: Writer, graph: Graph, translate: Callable[[Writer, Graph, Sequence[Term]], list[Term]]
    ) -> None:
        self.writer, self._translate = writer, translate
        self.terms: dict[Var, Term] = {}
        self.checked: dict[Var, tuple[int, int]] = {}  # the run stops unless low <= value < high
        self.makers = {var: node for node in graph.nodes for var in node.outputs}
        self.uses = Counter([*graph.outputs, *[var for node in graph.nodes for var in node.inputs]])

    def whole(self, var: Var) -> Term:
        self.terms[var] = self.terms[var].expand(var.shape)
        return self.terms[var]

    def inline(self, graph: Graph, operands: Sequence[Term]) -> list[Term]:
        return self._translate(self.writer, graph, operands)

    def through(self, function: Callable[..., Any], node: Node) -> list[Term]:
        """Translate `node` as what `function` makes of its operands and parameters, in other primitives."""
        graph = trace(
            lambda *values: node.primitive.as_results(function(*values, **node.params)),
            [var.type for var in node.inputs],
        )
        return self.inline(graph, [self.terms[var] for var in node.inputs])

    def made_by(self, var: Var, primitive: str) -> Node | None:
        node = self.makers.get(var)
        return node if node is not None and node.primitive.name == primitive else None

    def match(self, var: Var, pattern: Any) -> dict[str, Any] | None:
        """What the names in `pattern` stand for, if it describes `var`.

        A pattern is a name, a number, an `Along`, or a tuple of a primitive and patterns for its operands.
        The node that a tuple describes is found under the name of its primitive.
        """
        found: dict[str, Any] = {}
        return found if self._fits(var, pattern, found) else None

    def _fits(self, var: Var, pattern: Any, found: dict[str, Any]) -> bool:
        match pattern:
            case str():
                return found.setdefault(pattern, var) is var
            case int():
                return bool(var.fill == pattern)
            case float():
                return var.fill is not None and math.isclose(var.fill, pattern, rel_tol=1e-7)
            case Along():
                source = self._repeated(var, pattern.axes(var.ndim))
                return source is not None and self._fits(source, pattern.pattern, found)
        primitive, *operands = pattern
        if (node := self.made_by(var, primitive)) is None:
            return False
        found[primitive] = node
        for inputs in [node.inputs, *[node.inputs[::-1]] * (primitive in _COMMUTATIVE)]:
            trial = dict(found)
            if all(self._fits(operand, part, trial) for operand, part in zip(inputs, operands)):
                found.update(trial)
                return True
        return False

    def _repeated(self, var: Var, axes: Sequence[int]) -> Var | None:
        if not set(axes) <= set(range(var.ndim)):
            return None
        kept = tuple(size if axis in axes else 1 for axis, size in enumerate(var.shape))
        small = node.inputs[0] if (node := self.made_by(var, "broadcast")) else var
        source = node.inputs[0] if (node := self.made_by(small, "reshape")) else small
        return source if small.shape == kept and source.shape == tuple(var.shape[i] for i in axes) else None


# (scope, node, **parameters) -> its result's term, or a list of them. None leaves it to the decomposition.
Rule = Callable[..., Any]
