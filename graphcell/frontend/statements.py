"""Executes statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from graphcell.frontend import (
    attributes,
    calls,
    containers,
    control,
    exits,
    expressions,
    iteration,
    loops,
    operators,
    purity,
    static,
    variables,
)
from graphcell.frontend.errors import Fallback, Raised, Stop, Unsupported
from graphcell.frontend.numbers import require
from graphcell.frontend.trace import EXIT, RESULT, Frame, Trace
from graphcell.frontend.values import DEAD, Exit
from graphcell.ir.primitive import state

_KEYWORDS = {ast.Try: "try", ast.TryStar: "try", ast.With: "with", ast.Match: "match", ast.ClassDef: "class"}


def run_function(trace: Trace, frame: Frame) -> Any:
    with trace.inside(frame):
        run_block(trace, frame, frame.scope.body)
        exits.when_running(trace, frame, lambda: _return(frame, None))
    result, frame.locals[RESULT] = frame.locals[RESULT], DEAD
    return result


def run_block(trace: Trace, frame: Frame, block: Sequence[ast.stmt], is_segment: bool = False) -> None:
    remaining = list(enumerate(block))[::-1]

    def until_a_jump() -> None:
        try:
            while remaining and frame.locals[EXIT] is Exit.NEXT:
                position, statement = remaining.pop()
                trace.position = position if is_segment else trace.position
                execute(trace, frame, statement)
        except Raised:
            remaining.clear()
            raise

    while remaining and exits.may_run(frame):
        exits.when_running(trace, frame, until_a_jump)


def execute(trace: Trace, frame: Frame, node: ast.stmt) -> None:
    trace.locate(frame, node)
    try:
        trace.step()
        _execute(trace, frame, node)
    except Stop as stop:
        if stop.fallback is None and frame.is_users and not purity.is_foreign(frame.function.real):
            header = ast.unparse(getattr(node, "original", node)).partition("\n")[0]
            stop.fallback = Fallback(frame.file, state.origin.line, header, stop.reason)
        raise
    if frame.locals[EXIT] is Exit.NEXT or isinstance(node, (ast.Break, ast.Continue, ast.Return)):
        frame.keep_only(frame.scope.liveness.after[node])


def _execute(trace: Trace, frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Expr():
            expressions.evaluate(trace, frame, node.value)
        case ast.Assign():
            value = expressions.evaluate(trace, frame, node.value)
            for target in node.targets:
                assign(trace, frame, target, value)
        case ast.AnnAssign():
            if node.value is not None:
                assign(trace, frame, node.target, expressions.evaluate(trace, frame, node.value))
        case ast.AugAssign():
            _update(trace, frame, node)
        case ast.Return():
            _return(frame, None if node.value is None else expressions.evaluate(trace, frame, node.value))
        case ast.If():
            _if(trace, frame, node)
        case ast.While():
            loops.run_while(trace, frame, node)
        case ast.For():
            loops.run_for(trace, frame, node)
        case ast.Break() | ast.Continue():
            frame.locals[EXIT] = Exit.BREAK if isinstance(node, ast.Break) else Exit.CONTINUE
        case ast.Assert():
            _assert(trace, frame, node)
        case ast.Raise():
            _raise(trace, frame, node)
        case ast.FunctionDef():
            decorators = [expressions.evaluate(trace, frame, decorator) for decorator in node.decorator_list]
            function: Any = expressions.make_function(trace, frame, node)
            for decorator in reversed(decorators):
                function = calls.call(trace, decorator, [function], {})
            variables.store(trace, frame, node.name, function)
        case ast.Delete():
            for target in node.targets:
                _delete(trace, frame, target)
        case ast.Import() | ast.ImportFrom():
            _import(trace, frame, node)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            raise Unsupported(f"a `{_KEYWORDS.get(type(node), type(node).__name__)}` statement")


def _return(frame: Frame, value: Any) -> None:
    frame.locals.update({EXIT: Exit.RETURN, RESULT: value})
    frame.keep_only(frame.outlive_return)


def _if(trace: Trace, frame: Frame, node: ast.If) -> None:
    def side(block: Sequence[ast.stmt]) -> None:
        run_block(trace, frame, block)
        if frame.locals[EXIT] is Exit.NEXT:
            frame.keep_only(frame.scope.liveness.after[node])

    test = expressions.condition(trace, frame, node.test)
    control.branch(trace, test, lambda: side(node.body), lambda: side(node.orelse))


def assign(trace: Trace, frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        variables.store(trace, frame, target.id, value)
        return
    with trace.keeping(value):
        if isinstance(target, ast.Attribute):
            attributes.assign(trace, expressions.evaluate(trace, frame, target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            container, index = (
                expressions.evaluate(trace, frame, part) for part in (target.value, target.slice)
            )
            operators.set_item(trace, container, index, value)
        else:
            assert isinstance(target, (ast.Tuple, ast.List))
            star = next((i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
            for part, item in zip(target.elts, iteration.unpack(trace, value, len(target.elts), star)):
                assign(trace, frame, part.value if isinstance(part, ast.Starred) else part, item)


def _update(trace: Trace, frame: Frame, node: ast.AugAssign) -> None:
    def updated(old: Any, *also_needed: Any) -> Any:
        with trace.keeping(old, *also_needed):
            change = expressions.evaluate(trace, frame, node.value)
            return operators.binary(trace, expressions.OPERATORS[type(node.op)], old, change, in_place=True)

    target = node.target
    if isinstance(target, ast.Name):
        variables.store(trace, frame, target.id, updated(variables.load(trace, frame, target.id)))
        return
    owner = expressions.evaluate(trace, frame, target.value)
    if isinstance(target, ast.Attribute):
        attributes.assign(
            trace, owner, target.attr, updated(attributes.get(trace, owner, target.attr), owner)
        )
    else:
        index = expressions.evaluate(trace, frame, target.slice)
        operators.set_item(
            trace, owner, index, updated(operators.get_item(trace, owner, index), owner, index)
        )


def _delete(trace: Trace, frame: Frame, target: ast.expr) -> None:
    if isinstance(target, ast.Name):
        variables.delete(trace, frame, target.id)
    elif isinstance(target, ast.Subscript):
        container, index = (expressions.evaluate(trace, frame, part) for part in (target.value, target.slice))
        operators.delete_item(trace, container, index)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for part in target.elts:
            _delete(trace, frame, part)
    else:
        raise Unsupported("deleting an attribute")


def _assert(trace: Trace, frame: Frame, node: ast.Assert) -> None:
    if not __debug__:
        return
    holds = expressions.condition(trace, frame, node.test)
    if holds is not True:
        error = AssertionError(f"{ast.unparse(node)}\n  {state.origin}")
        if holds is False:
            raise Raised(error, deliberate=True)
        require(holds, error)


def _raise(trace: Trace, frame: Frame, node: ast.Raise) -> NoReturn:
    error = _exception(trace, frame, node.exc)
    if isinstance(error, AttributeError):  # `hasattr` may swallow it, and then Python does not run this again
        if any(purity.can_parse(getattr(type(error), name)) for name in ("__new__", "__init__")):
            raise Unsupported(f"making a {type(error).__name__}, which has a constructor of its own")
        if isinstance(node.exc, ast.Call):
            for part in (*node.exc.args, *[keyword.value for keyword in node.exc.keywords]):
                expressions.evaluate(trace, frame, part)
    raise Raised(error, deliberate=True)


def _exception(trace: Trace, frame: Frame, node: ast.expr | None) -> BaseException:
    """Close enough for a check that runs nothing. A real call gets the exact one from Python."""
    cls, args = RuntimeError, [f"raised at {state.origin}"]
    try:
        named = node.func if isinstance(node, ast.Call) else node
        found = named and expressions.evaluate(trace, frame, named)
        cls = found if isinstance(found, type) and issubclass(found, BaseException) else cls  # type: ignore[assignment]
        if isinstance(node, ast.Call) and not trace.will_run:
            args = static.known(trace, [expressions.evaluate(trace, frame, arg) for arg in node.args])
    except Stop:
        pass
    try:
        error = cls.__new__(cls, *args)  # not called: its `__init__` is the user's code
        str(error)
    except Exception:  # it is of no use without that
        return RuntimeError(f"{cls.__name__} is raised at {state.origin}")
    return error


def _import(trace: Trace, frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    def loaded(name: str | None) -> Any:
        if name not in sys.modules or (isinstance(node, ast.ImportFrom) and node.level):
            raise Unsupported("an import that is relative, or has not happened yet")
        return containers.lookup(trace, trace.world.fixed(sys.modules, "sys.modules"), name)

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            name, value = alias.asname or alias.name, attributes.get(trace, loaded(node.module), alias.name)
        else:
            loaded(alias.name)
            name = alias.asname or alias.name.partition(".")[0]
            value = loaded(alias.name if alias.asname else name)
        variables.store(trace, frame, name, value)
