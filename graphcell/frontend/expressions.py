"""Evaluates expressions, in Python's order."""

from __future__ import annotations

import ast
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from graphcell.frontend import (
    attributes,
    calls,
    containers,
    control,
    iteration,
    operators,
    statements,
    text,
    variables,
)
from graphcell.frontend.control import Condition
from graphcell.frontend.errors import Raised, Unsupported
from graphcell.frontend.numbers import from_condition
from graphcell.frontend.scopes import Function, Scope, bound_names
from graphcell.frontend.trace import Frame, Trace
from graphcell.frontend.values import ABSENT, Closure, Iter

OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow},
    **{ast.MatMult: operator.matmul, ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_nested_scopes: weakref.WeakKeyDictionary[Scope, dict[Function, Scope]] = weakref.WeakKeyDictionary()


def evaluate(trace: Trace, frame: Frame, node: ast.expr) -> Any:
    if type(node) is ast.Name:  # half of all nodes
        return variables.load(trace, frame, node.id)

    def operands(*nodes: ast.expr | None) -> list[Any]:
        values = _in_order(trace, frame, nodes)
        trace.locate(frame, node)
        return values

    match node:
        case ast.Constant():
            return node.value
        case ast.Attribute():
            return attributes.get(trace, operands(node.value)[0], node.attr)
        case ast.Call():
            return _call(trace, frame, node)
        case ast.BinOp():
            return operators.binary(trace, OPERATORS[type(node.op)], *operands(node.left, node.right))
        case ast.UnaryOp(op=ast.Not()):
            return from_condition(condition(trace, frame, node))
        case ast.UnaryOp():
            return operators.unary(trace, OPERATORS[type(node.op)], *operands(node.operand))
        case ast.Subscript():
            return operators.get_item(trace, *operands(node.value, node.slice))
        case ast.Slice():
            return slice(*operands(node.lower, node.upper, node.step))
        case ast.Compare():
            return _compare(trace, frame, node, 0, evaluate(trace, frame, node.left))
        case ast.BoolOp():
            return _short_circuit(trace, frame, isinstance(node.op, ast.And), node.values)
        case ast.IfExp():
            test, then, otherwise = condition(trace, frame, node.test), node.body, node.orelse
            return control.branch(
                trace, test, lambda: evaluate(trace, frame, then), lambda: evaluate(trace, frame, otherwise)
            )
        case ast.Tuple():
            return tuple(operands(*node.elts))
        case ast.List():
            return operands(*node.elts)
        case ast.Set():
            return containers.set_of(trace, operands(*node.elts))
        case ast.Dict():
            return _dict(trace, frame, node)
        case ast.ListComp():
            return iteration.to_list(trace, _comprehension(trace, frame, node.generators, node.elt))
        case ast.GeneratorExp():
            return _comprehension(trace, frame, node.generators, node.elt)
        case ast.SetComp():
            items = iteration.to_list(trace, _comprehension(trace, frame, node.generators, node.elt))
            return containers.set_of(trace, items)
        case ast.DictComp():
            pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
            return dict(containers.pairs(trace, _comprehension(trace, frame, node.generators, pair)))
        case ast.Lambda():
            return make_function(trace, frame, node)
        case ast.NamedExpr():
            value = evaluate(trace, frame, node.value)
            variables.store(trace, frame, node.target.id, value)
            return value
        case ast.JoinedStr():
            return text.deferred(trace, str.join, "", operands(*node.values))
        case ast.FormattedValue():
            value, spec = operands(node.value, node.format_spec)
            if node.conversion in _CONVERSIONS:
                value = text.deferred(trace, _CONVERSIONS[node.conversion], value)
            return text.deferred(trace, format, value, "" if spec is None else spec)
    raise Unsupported(f"a {type(node).__name__} expression")


def _in_order(trace: Trace, frame: Frame, nodes: Sequence[ast.expr | ast.keyword | None]) -> list[Any]:
    """A keyword gives a dict, of one item or of all that its `**` unpacks."""
    values: list[Any] = []
    trace.pending.append(values)  # a later operand may change an earlier one, in a branch too
    try:
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iteration.to_list(trace, evaluate(trace, frame, node.value))
            elif isinstance(node, ast.keyword):
                value = evaluate(trace, frame, node.value)
                values.append({node.arg: value} if node.arg else _unpacked(trace, value))
            else:
                values.append(None if node is None else evaluate(trace, frame, node))
    finally:
        trace.pending.pop()
    return values


def _unpacked(trace: Trace, mapping: Any) -> dict[Any, Any]:
    if not hasattr(attributes.type_of(mapping), "keys"):
        raise Raised(TypeError(f"{attributes.type_of(mapping).__name__!r} object is not a mapping"))
    return dict(containers.pairs(trace, mapping))


def _call(trace: Trace, frame: Frame, node: ast.Call) -> Any:
    callee, *args = _in_order(trace, frame, [node.func, *node.args, *node.keywords])
    count = len(args) - len(node.keywords)
    kwargs: dict[str, Any] = {}
    for named in args[count:]:
        for name, item in named.items():
            if name in kwargs or not isinstance(name, str):
                raise Raised(TypeError(f"the keyword {name!r} is given twice, or is not a string"))
            kwargs[name] = item
    trace.locate(frame, node)
    return calls.call(trace, callee, args[:count], kwargs)


def _dict(trace: Trace, frame: Frame, node: ast.Dict) -> dict[Any, Any]:
    parts: list[ast.expr | ast.keyword | None] = []
    for key_node, value_node in zip(node.keys, node.values):
        parts += [key_node, ast.keyword(None, value_node) if key_node is None else value_node]
    values = iter(_in_order(trace, frame, parts))
    result: dict[Any, Any] = {}
    for key_node, key, value in zip(node.keys, values, values):
        result.update(value if key_node is None else {containers.key_of(trace, key): value})
    return result


def condition(trace: Trace, frame: Frame, node: ast.expr) -> Condition:
    """The truth of an expression. `a and b` joins two truths here, where as a value it joins `a` and `b`."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        inner = condition(trace, frame, node.operand)
        return not inner if isinstance(inner, bool) else ~inner
    if isinstance(node, ast.BoolOp):
        return _joint_condition(trace, frame, isinstance(node.op, ast.And), node.values)
    value = evaluate(trace, frame, node)
    trace.locate(frame, node)
    return operators.truth(trace, value)


def _joint_condition(trace: Trace, frame: Frame, is_and: bool, nodes: Sequence[ast.expr]) -> Condition:
    first = condition(trace, frame, nodes[0])
    if len(nodes) == 1:
        return first
    sides = [lambda: from_condition(_joint_condition(trace, frame, is_and, nodes[1:])), lambda: not is_and]
    return operators.truth(trace, control.branch(trace, first, *(sides if is_and else sides[::-1])))


def _short_circuit(trace: Trace, frame: Frame, is_and: bool, nodes: Sequence[ast.expr]) -> Any:
    first = evaluate(trace, frame, nodes[0])
    if len(nodes) == 1:
        return first
    return _and_then(trace, first, is_and, lambda: _short_circuit(trace, frame, is_and, nodes[1:]))


def _and_then(trace: Trace, first: Any, is_and: bool, rest: Any) -> Any:
    sides = [rest, lambda: first]
    with trace.keeping(first):
        return control.branch(trace, operators.truth(trace, first), *(sides if is_and else sides[::-1]))


def _compare(trace: Trace, frame: Frame, node: ast.Compare, position: int, left: Any) -> Any:
    with trace.keeping(left):
        right, op = evaluate(trace, frame, node.comparators[position]), node.ops[position]
    trace.locate(frame, node)
    if isinstance(op, (ast.Is, ast.IsNot)):
        result = operators.is_same(trace, left, right)
    elif isinstance(op, (ast.In, ast.NotIn)):
        result = operators.contains(trace, right, left)
    else:
        result = operators.binary(trace, OPERATORS[type(op)], left, right)
    if isinstance(op, (ast.IsNot, ast.NotIn)):
        result = operators.negate(trace, result)
    if position + 1 == len(node.ops):
        return result
    with trace.keeping(right):
        return _and_then(trace, result, True, lambda: _compare(trace, frame, node, position + 1, right))


def make_function(trace: Trace, frame: Frame, node: Function) -> Closure:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    with_defaults = [
        *zip(positional[len(positional) - len(spec.defaults) :], spec.defaults),
        *zip(spec.kwonlyargs, spec.kw_defaults),
    ]
    defaults = {name.arg: evaluate(trace, frame, value) for name, value in with_defaults if value is not None}
    known = _nested_scopes.setdefault(frame.scope, {})
    if node not in known:
        known[node] = Scope(node)
    return Closure(known[node], frame, defaults, trace.position)


def _comprehension(
    trace: Trace, outer: Frame, clauses: Sequence[ast.comprehension], element: ast.expr
) -> Iter:
    frame = Frame(outer.scope, outer.function, bound_names([clause.target for clause in clauses]), outer)
    first = iteration.iterate(trace, evaluate(trace, outer, clauses[0].iter))

    def items(depth: int, source: Iter) -> Iterator[Any]:
        clause = clauses[depth]
        frame.locals[f"$source{depth}"] = source
        while True:
            # The frame is entered for one step at a time, because other code runs between the steps.
            with trace.inside(frame):
                if (item := iteration.advance(trace, source)) is ABSENT:
                    return
                statements.assign(trace, frame, clause.target, item)
                if not all(_static_filter(trace, frame, test) for test in clause.ifs):
                    continue
                if depth + 1 == len(clauses):
                    found: Iterator[Any] = iter([evaluate(trace, frame, element)])
                else:
                    found = items(
                        depth + 1, iteration.iterate(trace, evaluate(trace, frame, clauses[depth + 1].iter))
                    )
            yield from found

    if any(clause.is_async for clause in clauses):
        raise Unsupported("an asynchronous comprehension")
    return iteration.new_iterator(
        trace, items(0, first), first, outer, variables=frame.locals, runs_code=True
    )


def _static_filter(trace: Trace, frame: Frame, test: ast.expr) -> bool:
    passes = condition(trace, frame, test)
    if not isinstance(passes, bool):
        raise Unsupported("how many items a comprehension has depends on the values of tensors")
    return passes
