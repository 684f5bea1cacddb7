"""Finds the AST of a function, and makes sure that it is the code that Python would run."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import sys
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from graphcell.frontend.errors import warn_at
from graphcell.frontend.scopes import Function, Scope

# The texts that each file has had. One that is edited after import no longer matches its functions.
_texts: dict[str, list[str]] = {}
_MOST_TEXTS = 4
_scopes: dict[int, Scope | None] = {}
_warned: set[int] = set()


def remember(function: Any) -> None:
    """Keep the present text of a function's file, in case it is edited before the first call."""
    code = getattr(function, "__code__", None)
    if code is None:
        return
    file = code.co_filename
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file, getattr(function, "__globals__", None)))
    if not text and file == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)].removeprefix("-c")
    known = _texts.setdefault(file, [])
    if text and text not in known:
        known[_MOST_TEXTS - 1 :] = [text]


def scope_of(function: Any) -> Scope | None:
    """None if no source that matches the function's code can be had."""
    code = function.__code__
    # By identity: code objects from different files can be equal.
    if id(code) not in _scopes:
        remember(function)
        found = (_find(code, text) for text in _texts[code.co_filename])
        _scopes[id(code)] = next((Scope(node) for node in found if node is not None), None)
        weakref.finalize(code, _scopes.pop, id(code), None)
    return _scopes[id(code)]


def warn_of_missing(code: CodeType) -> None:
    if id(code) not in _warned:
        _warned.add(id(code))
        weakref.finalize(code, _warned.discard, id(code))
        message = f"The source of `{code.co_qualname}` cannot be found, or has changed, so it runs eagerly."
        warn_at(message, code.co_filename, code.co_firstlineno)


def _find(code: CodeType, text: str) -> Function | None:
    parsed = _parse(text, code.co_filename)
    if parsed is None:
        return None
    tree, compiled = parsed
    found = list(_definitions(tree, code, ""))
    if len(found) > 1:
        # Several lambdas can start on one line. The last that holds all of the code is the innermost.
        spans = [span for span in map(_span, dis.get_instructions(code)) if span is not None]
        found = [(node, owner) for node, owner in found if spans and _holds(node.body, spans)]
    if not found:
        return None
    node, owner = max(found, key=lambda each: each[0].col_offset)
    candidates = compiled.get((code.co_name, code.co_firstlineno), [])
    if code not in candidates:
        asserts = [inner for inner in ast.walk(node) if isinstance(inner, ast.Assert)]
        if not any(_agrees(code, other, asserts) for other in candidates):
            return None
    _mangle(node, owner)
    return node


Span = tuple[tuple[int, int], tuple[int, int]]


@functools.lru_cache(maxsize=64)
def _parse(text: str, file: str) -> tuple[ast.AST, dict[tuple[str, int], list[CodeType]]] | None:
    """A file's AST, and its functions as freshly compiled code, by name and first line."""
    text = text.removeprefix("\ufeff")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, file)
            module = compile(text, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    compiled: dict[tuple[str, int], list[CodeType]] = {}
    for code in _nested_code(module):
        compiled.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return tree, compiled


def _definitions(parent: ast.AST, code: CodeType, owner: str) -> Iterator[tuple[Any, str]]:
    """The functions with the name and the first line of `code`, each with the class that it is in."""
    line = code.co_firstlineno
    for node in ast.iter_child_nodes(parent):
        first = min(getattr(part, "lineno", line) for part in (node, *getattr(node, "decorator_list", ())))
        if first <= line <= getattr(node, "end_lineno", line):
            is_function = isinstance(node, (ast.FunctionDef, ast.Lambda))
            if is_function and first == line and getattr(node, "name", "<lambda>") == code.co_name:
                yield node, owner
            yield from _definitions(
                node, code, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
            )


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _mangle(node: ast.AST, owner: str) -> None:
    """Spell `__private` names as Python does inside class `owner`."""
    field = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}.get(type(node))
    if field and owner:
        name = getattr(node, field)
        if name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{owner}{name}")
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


def _span(instruction: dis.Instruction) -> Span | None:
    where = instruction.positions
    if where is None or None in where or instruction.opname in ("RESUME", "RETURN_VALUE"):
        return None
    start, end = (where.lineno, where.col_offset), (where.end_lineno, where.end_col_offset)
    return None if where.end_col_offset == 0 else (start, end)  # type: ignore[return-value]


def _holds(node: ast.AST, spans: list[Span]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]
    return all(start <= first and last <= end for first, last in spans)


def _agrees(running: CodeType, parsed: CodeType, asserts: list[ast.Assert]) -> bool:
    """Whether two code objects come from the same text.

    Their bytes need not be equal: pytest rewrites asserts, and how a method is called depends on what
    else was compiled with it. So this compares what is done at each position in the text.
    """
    lines = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    (outside, inside), (parsed_outside, parsed_inside) = (
        _operations(running, lines),
        _operations(parsed, lines),
    )
    count = running.co_argcount + running.co_kwonlyargcount
    same_signature = running.co_varnames[:count] == parsed.co_varnames[:count]
    return same_signature and outside == parsed_outside and parsed_inside <= inside


_PLUMBING = ("CALL", "PUSH_NULL", "KW_NAMES", "EXTENDED_ARG", "NOP", "RESUME", "JUMP", "RETURN", "NOT_TAKEN")
_NAMED = frozenset((*dis.hasname, *dis.haslocal, *dis.hasfree))


def _operations(code: CodeType, assert_lines: set[int]) -> tuple[set[Any], set[Any]]:
    """What the code does outside asserts, with positions, and the names and numbers inside them."""
    outside: set[Any] = set()
    inside: set[Any] = set()
    for instruction in (each for inner in _nested_code(code) for each in dis.get_instructions(inner)):
        span, value = _span(instruction), instruction.argval
        if span is None or isinstance(value, CodeType):
            continue
        if span[0][0] in assert_lines:
            if instruction.opcode in _NAMED and isinstance(value, str):
                inside.add(value)
            elif instruction.opname == "LOAD_CONST" and type(value) in (int, float):
                inside.add(abs(value))
        elif instruction.opcode in _NAMED:
            outside.add((span, value))
        elif instruction.opname in ("RETURN_CONST", "LOAD_CONST"):
            if value is not None:
                outside.add((span, value if isinstance(value, frozenset) else repr(value)))
        elif instruction.opname in ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP"):
            outside.add((span, instruction.opname, instruction.arg))
        elif not any(word in instruction.opname for word in _PLUMBING):
            outside.add((span, instruction.opname))
    return outside, inside
