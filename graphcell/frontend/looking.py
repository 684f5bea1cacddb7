"""Tells a line that only looks at a tensor's value from one that cuts its gradient."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings

from graphcell.ir.origin import Origin

_REPORTS = re.compile(r"print|(\w+\.)*(log|log_dict|(log|logger|logging)\.\w+)")


def only_looks(origin: Origin) -> bool:
    """Whether the line prints, logs or tests the value, so that it does not come back as data."""
    return origin.line in _looking_lines("".join(linecache.getlines(origin.file)))


@functools.lru_cache(maxsize=16)
def _looking_lines(text: str) -> frozenset[int]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return frozenset()
    looking: set[int] = set()
    keeping: set[int] = set()
    for node in ast.walk(tree):
        match node:
            case ast.If(test=part) | ast.While(test=part) | (ast.Assert() as part):
                looking.update(_lines(part))
            case ast.Expr(value=ast.Call(func=function)) if _REPORTS.fullmatch(ast.unparse(function)):
                looking.update(_lines(node))
            case ast.NamedExpr() | ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Return():
                keeping.update(_lines(node))
    return frozenset(looking - keeping)


def _lines(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
