"""Which names a function binds, which of them its closures share, and where each is still needed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

Function = ast.FunctionDef | ast.Lambda
NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_READS_EVERY_LOCAL = frozenset({"locals", "vars", "eval", "exec", "breakpoint"})
Names = frozenset[str]


def parameter_names(arguments: ast.arguments) -> list[str]:
    every = (
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    )
    return [argument.arg for argument in every if argument is not None]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to one function: not those in nested functions, nor comprehensions' targets."""
    remaining = list(nodes)[::-1]
    while remaining:
        yield (node := remaining.pop())
        if isinstance(node, ast.comprehension):
            remaining += [node.iter, *node.ifs][::-1]
        elif not isinstance(node, (ast.Name, *NESTED)):
            remaining += list(ast.iter_child_nodes(node))[::-1]


def bound_names(nodes: Iterable[ast.AST]) -> Names:
    names = set()
    for node in own_nodes(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias(name=path, asname=alias):
                names.add(alias or path.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() | ast.FunctionDef() if node.name:
                names.add(node.name)
            case ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
    return frozenset(names)


def read_names(*nodes: ast.AST | None) -> Names:
    found = [inner for node in nodes if node is not None for inner in ast.walk(node)]
    names = {node.id for node in found if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}
    targets = [node.target for node in found if isinstance(node, ast.AugAssign)]
    return frozenset(names | {target.id for target in targets if isinstance(target, ast.Name)})


def _lists_locals(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="locals" | "vars" | "dir"), args=[]):
            return True
    return False


class Scope:
    """The static facts about one function. A lambda's body is a `return` statement here."""

    def __init__(self, node: Function) -> None:
        self.node = node
        self.name = getattr(node, "name", "<lambda>")
        if isinstance(node, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            self.body = node.body
        own = list(own_nodes(self.body))
        self.parameters = parameter_names(node.args)
        self.globals = frozenset(name for n in own if isinstance(n, ast.Global) for name in n.names)
        nonlocals = frozenset(name for n in own if isinstance(n, ast.Nonlocal) for name in n.names)
        self.locals = (bound_names(self.body) | set(self.parameters)) - self.globals - nonlocals
        self.is_generator = any(isinstance(n, (ast.Yield, ast.YieldFrom, ast.Await)) for n in own)
        # Locals that may be read or written at any later time, by a closure or by reflection.
        closures = [inner for n in own if isinstance(n, (*NESTED, ast.GeneratorExp)) for inner in ast.walk(n)]
        self.shared = self.locals & {n.id for n in closures if isinstance(n, ast.Name)}
        if read_names(*self.body) & _READS_EVERY_LOCAL:
            self.shared = self.locals
        self.lists_its_locals = any(_lists_locals(n) for n in own)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self)


class Liveness:
    """`after[statement]` holds the names that may be read once it has run, or where it jumps to."""

    def __init__(self, scope: Scope) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.despite_return: dict[ast.stmt, Names] = {}  # by closures, and by an enclosing `finally`
        # `super()` reads the first parameter without naming it.
        self._always = scope.shared | set(scope.parameters[:1] if "super" in read_names(*scope.body) else ())
        self._block(scope.body, frozenset(), frozenset(), frozenset())

    def _block(self, block: Sequence[ast.stmt], live: Names, on_break: Names, on_continue: Names) -> Names:
        for statement in reversed(block):
            live = self._statement(statement, live, on_break, on_continue)
        return live

    def _statement(self, node: ast.stmt, live: Names, on_break: Names, on_continue: Names) -> Names:
        jumps = {ast.Break: on_break, ast.Continue: on_continue, ast.Return: frozenset[str]()}
        live = self.after[node] = jumps.get(type(node), live) | self._always
        self.despite_return[node] = self._always
        match node:
            case ast.If():
                sides = [
                    self._block(block, live, on_break, on_continue) for block in (node.body, node.orelse)
                ]
                return read_names(node.test).union(*sides)
            case ast.While():
                return self._loop(node, read_names(node.test), frozenset(), on_break, on_continue)
            case ast.For():
                targets = bound_names([node.target])
                return read_names(node.iter) | self._loop(
                    node, read_names(node.target), targets, on_break, on_continue
                )
            case ast.Try() | ast.TryStar() | ast.With() | ast.Match():
                # An exception can leave from anywhere inside, so nothing dies in there.
                outer, self._always = self._always, live | read_names(node) | on_break | on_continue
                for block in blocks_of(node):
                    self._block(block, self._always, on_break, on_continue)
                inside, self._always = self._always, outer
                return inside
            case ast.Assign():
                return (live - bound_names(node.targets)) | read_names(node)
        return live | read_names(node)

    def _loop(self, node: ast.While | ast.For, reads: Names, binds: Names, *jumps: Names) -> Names:
        head = reads | self._block(node.orelse, self.after[node], *jumps)
        while True:
            grown = head | (self._block(node.body, head, self.after[node], head) - binds)
            if grown == head:
                return head
            head = grown


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """The statement lists that a compound statement runs in its own function."""
    if isinstance(node, NESTED):
        return []
    clauses = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    blocks = [getattr(clause, field, None) for clause in clauses for field in ("body", "orelse", "finalbody")]
    return [block for block in blocks if block]
