"""Rules for branches, loops, checks, and the stacks that a loop's gradient keeps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcell.exchange.onnx.reductions import reduced
from graphcell.exchange.onnx.scope import Rule, Scope, refusal
from graphcell.exchange.onnx.writer import Body, Term, Writer
from graphcell.ir import dtypes
from graphcell.ir.graph import Graph, Node
from graphcell.ir.primitives.stacks import element_of


def _give(writer: Writer, terms: Sequence[Term]) -> None:
    for term in terms:
        writer.give(term, writer.like(term, "result"))


def _at_least_one(writer: Writer, terms: Sequence[Term]) -> Sequence[Term]:
    """A region that only checks has no results, which ONNX does not allow."""
    return terms or [writer.constant(0)]


def _cond(scope: Scope, node: Node, then: Graph, otherwise: Graph) -> list[Term]:
    writer, (condition, *operands) = scope.writer, [scope.terms[var] for var in node.inputs]

    def branch(graph: Graph) -> Body:
        with writer.inner_body() as body:
            _give(writer, _at_least_one(writer, scope.inline(graph, operands)))
        return body

    first, second = branch(then), branch(otherwise)
    results = [writer.like(term, "If") for term in first.outputs]
    writer.emit("If", [condition], results, then_branch=first, else_branch=second)
    return results


def _while(scope: Scope, node: Node, test: Graph, body: Graph, **_: Any) -> list[Term]:
    writer, count = scope.writer, len(node.outputs)
    initial = _at_least_one(writer, [scope.whole(var) for var in node.inputs[:count]])
    fixed = [scope.terms[var] for var in node.inputs[count:]]
    with writer.inner_body() as step:
        carried = [writer.like(term, "carried") for term in initial]
        step.inputs = [
            writer.term("step", dtypes.int64, ()),
            writer.term("goes_on", dtypes.bool_, ()),
            *carried,
        ]
        following = scope.inline(body, [*carried[:count], *fixed])
        _give(writer, [*scope.inline(test, [*following, *fixed]), *(following or carried)])
    results = [writer.like(term, "Loop") for term in initial]
    writer.emit("Loop", [None, *scope.inline(test, [*initial[:count], *fixed]), *initial], results, body=step)
    return results


def _check(scope: Scope, node: Node, error: type[BaseException], message: str) -> list[Term]:
    """ONNX has no assertion, but reading past the end of a tensor stops a run."""
    (ok,), writer = node.inputs, scope.writer
    found = scope.match(ok, ("and", ("le", "low", "x"), ("lt", "x", "high")))
    if found and found["low"].fill is not None and found["high"].fill is not None:
        scope.checked[found["x"]] = found["low"].fill, found["high"].fill
    failed = ~scope.terms[ok]
    position = reduced("ReduceMax", failed.cast(dtypes.int32), tuple(range(len(failed.shape))))
    writer.emit(
        "Gather", [[0], position], [writer.term("check", dtypes.int64, ())], f"{error.__name__}: {message}"
    )
    return []


# A stack is a tensor with one more axis. Its first row is the zeros that popping an empty stack gives.


def empty_stack(scope: Scope, node: Node) -> Term:
    element = element_of(node.outputs[0].type)
    if element.dtype.kind == "stack":
        raise refusal("it cannot hold what a second derivative through a loop saves", node.origin)
    rows = scope.writer.constant(np.zeros((1, *element.shape)), element.dtype)
    return replace(rows, dtype=node.outputs[0].dtype, shape=(-1, *element.shape))


def _height(stack: Term) -> Term:
    return stack.writer.add("Shape", [stack], dtypes.int64, [1], end=1)


def _push(scope: Scope, node: Node) -> Term:
    stack, top = map(scope.whole, node.inputs)
    row = scope.writer.add("Unsqueeze", [top, [0]], top.dtype, (1, *top.shape))
    return scope.writer.add("Concat", [stack, row], stack.dtype, stack.shape, axis=0)


def _pop(scope: Scope, node: Node, element: Any) -> list[Term]:
    writer, stack = scope.writer, scope.terms[node.inputs[0]]
    rest = writer.add(
        "Slice", [stack, [0], writer.each("Max", _height(stack) - 1, 1)], stack.dtype, stack.shape
    )
    return [rest, writer.add("Gather", [stack, -1], element.dtype, element.shape)]


RULES: dict[str, Rule] = {
    "cond": _cond,
    "while": _while,
    "check": _check,
    "push": _push,
    "pop": _pop,
    "is_empty": lambda scope, node: _height(scope.terms[node.inputs[0]]).equals(1).reshape(()),
}
