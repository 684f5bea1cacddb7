"""Rewrites a function that cannot compile whole into Python that runs compiled segments.

First each nested call gets a statement of its own, so that as little as possible is left to Python. Then
each statement S, numbered n, becomes

    if $next == n:
        S
        $next = $frame.run(n + 1)

where `run` executes what it can, natively, and returns the number of the first statement that it cannot.
All locals are cells, which the segments read and write: they and that number are the whole frame state.
The statements keep their positions, so tracebacks show the user's lines.
"""

from __future__ import annotations

import ast
import copy
import itertools
import types
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from graphcell.frontend.scopes import NESTED, Scope, blocks_of, own_nodes
from graphcell.frontend.values import Exit

_FRAME, _NEXT, _START = "$frame", "$next", "$start"
_FUTURE_ANNOTATIONS = 0x1000000
# Expressions that always evaluate all of their operands.
_STRICT = (
    *(ast.Call, ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript),
    *(ast.Tuple, ast.List, ast.Slice, ast.Starred, ast.keyword),
)


class SplitFunction:
    def __init__(self, code: types.CodeType, original: Scope) -> None:
        node = copy.deepcopy(original.node)
        body = _Flattener(original).block(Scope(node).body)
        self.scope = Scope(_definition(original.name, node.args, body, node))
        self.sites: list[tuple[list[ast.stmt], int]] = []  # by number: the block, and the position in it
        self._code = self._compile(code, node.args)

    def bind(self, function: Any, start: Any) -> Any:
        """The rewritten function, with `function`'s globals, closure and defaults.

        It begins by calling `start(cells)` for its frame.
        """
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ())) | {
            _START: types.CellType(start)
        }
        closure = tuple(cells[name] for name in self._code.co_freevars)
        made = types.FunctionType(
            self._code, function.__globals__, function.__name__, function.__defaults__, closure
        )
        made.__kwdefaults__ = function.__kwdefaults__
        return made

    def _compile(self, code: types.CodeType, parameters: ast.arguments) -> types.CodeType:
        every_local = ast.Tuple([_load(name) for name in sorted(self.scope.locals)], ast.Load())
        cells = ast.Attribute(ast.Lambda(_parameters(), every_local), "__closure__", ast.Load())
        body = [_assign(_FRAME, ast.Call(_load(_START), [cells], [])), *self._driven(self.scope.body, False)]
        bare = copy.deepcopy(parameters)
        bare.defaults, bare.kw_defaults = [], [None] * len(bare.kwonlyargs)
        inner = _definition("$function", bare, body, self.scope.node)
        outer = _definition("$outer", _parameters(*code.co_freevars, _START), [inner], self.scope.node)
        module = ast.fix_missing_locations(ast.Module([outer], []))
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # Python has given those
            flags = code.co_flags & _FUTURE_ANNOTATIONS
            compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
        for name in ("$outer", "$function"):
            compiled = next(
                c for c in compiled.co_consts if isinstance(c, types.CodeType) and c.co_name == name
            )
        return _renamed(compiled, compiled.co_qualname, code.co_qualname).replace(co_name=code.co_name)

    def _driven(self, block: list[ast.stmt], in_loop: bool) -> list[ast.stmt]:
        first = len(self.sites)
        self.sites += [(block, position) for position in range(len(block))]

        def run(position: int) -> ast.stmt:
            if position == len(block):
                return _assign(_NEXT, ast.Constant(Exit.NEXT.value))
            method = ast.Attribute(_load(_FRAME), "run", ast.Load())
            return ast.copy_location(
                _assign(_NEXT, ast.Call(method, [ast.Constant(first + position)], [])), block[position]
            )

        driven = [run(0)]
        for position, statement in enumerate(block):
            driven.append(
                _when(first + position, [self._in_python(statement, in_loop), run(position + 1)], statement)
            )
        jumps: dict[Exit, ast.stmt] = {
            Exit.RETURN: ast.Return(ast.Attribute(_load(_FRAME), "result", ast.Load()))
        }
        if in_loop:
            jumps |= {Exit.BREAK: ast.Break(), Exit.CONTINUE: ast.Continue()}
        return driven + [_when(exit_.value, [jump], block[-1]) for exit_, jump in jumps.items()]

    def _in_python(self, statement: ast.stmt, in_loop: bool) -> ast.stmt:
        """A copy whose calls compile their callees, and whose blocks run segments again."""
        stand_ins: dict[int, list[ast.stmt]] = {id(block): [ast.Pass()] for block in blocks_of(statement)}
        made = _CompiledCalls().visit(copy.deepcopy(statement, dict(stand_ins)))
        for block in blocks_of(statement):
            is_loop_body = isinstance(statement, (ast.For, ast.While)) and block is statement.body
            stand_ins[id(block)][:] = self._driven(block, in_loop or is_loop_body)
        return made


def _renamed(constant: Any, old: str, new: str) -> Any:
    """With the start of each qualified name replaced, also those of nested functions and classes."""
    if isinstance(constant, types.CodeType):
        inner = tuple(_renamed(each, old, new) for each in constant.co_consts)
        return constant.replace(co_qualname=_renamed(constant.co_qualname, old, new), co_consts=inner)
    return constant.replace(old, new) if isinstance(constant, str) and constant.startswith(old) else constant


_split: weakref.WeakKeyDictionary[Scope, SplitFunction] = weakref.WeakKeyDictionary()


def split(code: types.CodeType, scope: Scope) -> SplitFunction:
    if scope not in _split:
        _split[scope] = SplitFunction(code, scope)
    return _split[scope]


class _CompiledCalls(ast.NodeTransformer):
    """f(x) -> $frame.compiled(f)(x)"""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, NESTED):
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Call):
            wrapper = ast.Attribute(_load(_FRAME), "compiled", ast.Load())
            node.func = ast.copy_location(ast.Call(wrapper, [node.func], []), node.func)
        return node


class _Flattener:
    """Moves operands into temporaries, in the order in which Python evaluates them."""

    def __init__(self, scope: Scope) -> None:
        self._stable = scope.locals - scope.shared  # no call can rebind these
        self._names = (f"${number}" for number in itertools.count())
        self._before: list[ast.stmt] = []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [flat for statement in statements for flat in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        original, self._before = (
            copy.deepcopy(node, {id(block): [ast.Pass()] for block in blocks_of(node)}),
            [],
        )
        if not any(isinstance(inner, ast.NamedExpr) for inner in own_nodes([node])):
            self._flatten_header(node)
        flat = [*self._before, node]
        for statement in flat:
            statement.original = original  # type: ignore[attr-defined]
        for block in blocks_of(node):
            block[:] = self.block(block)
        return flat

    def _flatten_header(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=[ast.Name()]) | ast.Expr() | ast.Return(value=ast.expr()):
                self._flatten(node.value)
            case ast.Assign():
                node.value = self._named(node.value)
            case ast.AugAssign(target=ast.Name(id=name)) if name in self._stable:
                node.value = self._named(node.value)
            case ast.If():
                node.test = self._named(node.test)

    def _named(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and node.id in self._stable):
            return node
        self._flatten(node)
        name = next(self._names)
        self._before.append(ast.fix_missing_locations(ast.copy_location(_assign(name, node), node)))
        return ast.copy_location(_load(name), node)

    def _flatten(self, node: ast.expr | None) -> None:
        places = list(itertools.takewhile(bool, _operand_places(node)))
        busy = [i for i, (holder, key) in enumerate(places) if not _is_plain_read(holder[key])]
        for holder, key in places[: busy[-1] + 1] if busy else ():
            holder[key] = self._named(holder[key])


def _operand_places(node: ast.AST | None) -> Iterator[tuple[Any, ...]]:
    """Where the operands that are always evaluated stand, in order: each a list or a dict, and a key.

    An empty tuple marks an unpacking, ahead of which no later operand may move.
    """
    is_comparison = isinstance(node, ast.Compare) and len(node.ops) == 1
    if not is_comparison and not isinstance(node, _STRICT):
        return
    assert node is not None
    for field, value in ast.iter_fields(node):
        holder: Any = value if isinstance(value, list) else vars(node)
        for key in range(len(value)) if isinstance(value, list) else [field]:
            child = holder[key]
            is_index = isinstance(child, ast.Tuple) and field == "slice"
            if isinstance(child, (ast.keyword, ast.Starred, ast.Slice)) or is_index:
                yield from _operand_places(child)
            elif isinstance(child, ast.expr):
                yield holder, key
    if isinstance(node, ast.Starred) or (isinstance(node, ast.keyword) and node.arg is None):
        yield ()


def _is_plain_read(node: ast.expr) -> bool:
    if isinstance(node, ast.Attribute):
        return _is_plain_read(node.value)
    return isinstance(node, (ast.Name, ast.Constant, ast.Lambda, ast.GeneratorExp))


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _definition(name: str, parameters: ast.arguments, body: list[ast.stmt], like: ast.AST) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, parameters, body
    return ast.copy_location(node, like)


def _when(number: int, body: list[ast.stmt], like: ast.stmt) -> ast.stmt:
    return ast.copy_location(
        ast.If(ast.Compare(_load(_NEXT), [ast.Eq()], [ast.Constant(number)]), body, []), like
    )
