"""Kernels as text. Two kernels with one listing compile to the same code."""

from __future__ import annotations

import os
from collections.abc import Sequence

from graphcell.backend.fingerprints import is_built_in
from graphcell.backend.loops.expressions import (
    Apply,
    Buffer,
    Constant,
    Expr,
    Load,
    Position,
    lookups_in,
    walk,
)
from graphcell.backend.loops.indices import Atom, Axis, Digit, Index
from graphcell.backend.loops.kernels import Choice, Contraction, Kernel, Loops, Repetition, Scatter, Store


def kind_of(kernel: Kernel) -> str:
    if not isinstance(kernel, Loops):
        return type(kernel).__name__.lower()
    sweeps = sum(stage.sweeps for stage in kernel.stages)
    if any(store.running for store in kernel.stores):
        return "scan"
    return ("map", "reduce", "row")[min(sweeps, 2)]


def summary(kernel: Kernel) -> str:
    """One line: the kind, the extents and the operations."""
    extents = " x ".join(str(axis.extent) for axis in kernel.axes if axis.extent > 1) or "1"
    names = [expr.primitive.name for expr in kernel.expressions if isinstance(expr, Apply)]
    names += [store.reducer.name for store in kernel.stores if store.reducer]
    return f"{kind_of(kernel)} {extents}" + (f" ({', '.join(dict.fromkeys(names))})" if names else "")


def listing(kernel: Kernel) -> str:
    return "\n".join(_Lister(kernel).lines)


def cache_key(kernel: Kernel) -> str:
    """A primitive from outside graphcell may mean something else next time, so no other key equals its."""
    primitives = {expr.primitive for expr in kernel.expressions if isinstance(expr, Apply)}
    return listing(kernel) if all(map(is_built_in, primitives)) else os.urandom(16).hex()


class _Lister:
    def __init__(self, kernel: Kernel) -> None:
        self.buffers: dict[Buffer, str] = {buffer: f"b{i}" for i, buffer in enumerate(kernel.arguments)}
        self.names: dict[Expr, str] = {}
        arguments = ", ".join(f"{name}: {b.dtype.name}[{b.size}]" for b, name in self.buffers.items())
        axes = ", ".join(f"{axis.name} < {axis.extent}" for axis in kernel.axes)
        self.lines = [f"{kind_of(kernel)}({arguments}) for {axes}:"]
        if isinstance(kernel, Loops):
            for stage in kernel.stages:
                self.lines.append(f"  for {kernel.inner.name}:" if stage.sweeps else "  once:")
                for store in stage.stores:
                    self.store(store)
            return
        if isinstance(kernel, Repetition):
            self.parts(kernel.parts, "  ")
            self.lines.append(f"  again if {self.buffers[kernel.flag]}")
            return
        if isinstance(kernel, Contraction):
            left, right = self.value(kernel.left), self.value(kernel.right)
            self.lines.append(f"    {self.element(kernel.product)} = sum({left} * {right})")
        elif isinstance(kernel, Scatter):
            self.lines.append(f"    only if {self.value(kernel.valid)}")
        for store in kernel.stores:
            self.store(store)

    def parts(self, parts: Sequence[Loops | Choice], indent: str) -> None:
        for part in parts:
            if isinstance(part, Choice):
                self.lines.append(f"{indent}if {self.buffers[part.flag]}:")
                self.parts(part.then, indent + "  ")
                self.lines.append(f"{indent}else:")
                self.parts(part.otherwise, indent + "  ")
            else:
                arguments = ", ".join(self.buffers[buffer] for buffer in part.arguments)
                self.lines += [indent + line for line in (f"with {arguments}:", *_Lister(part).lines)]

    def store(self, store: Store) -> None:
        for looked_up in lookups_in(store.index):
            self.value(looked_up)
        value = self.value(store.value)
        how = f"{'running ' * store.running}{store.reducer.name}=" if store.reducer else "="
        self.lines.append(f"    {self.element(store)} {how} {value}")

    def value(self, root: Expr) -> str:
        for expr in walk([root], known=self.names):
            text = self.definition(expr)
            if isinstance(expr, Constant):
                self.names[expr] = text
            else:
                self.names[expr] = f"%{len(self.lines)}"
                self.lines.append(f"    {self.names[expr]} = {text}")
        return self.names[root]

    def definition(self, expr: Expr) -> str:
        if isinstance(expr, Constant):
            return f"{expr.dtype.name}({expr.value!r})"
        if isinstance(expr, Position):
            return f"{expr.dtype.name}({self.index(expr.index)})"
        if isinstance(expr, Load):
            return self.element(expr)
        if isinstance(expr, Apply):
            arguments = [self.names[operand] for operand in expr.operands]
            arguments += [f"{name}={value!r}" for name, value in expr.params.items()]
            return f"{expr.primitive.name}({', '.join(arguments)})"
        ranges = " and ".join(f"0 <= {self.index(index)} < {extent}" for index, extent in expr.ranges)
        return f"{self.names[expr.inside]} if {ranges} else {self.names[expr.outside]}"

    def element(self, access: Load | Store) -> str:
        name = self.buffers.setdefault(access.buffer, f"t{len(self.buffers)}")
        return f"{name}[{self.index(access.index)}]"

    def index(self, index: Index) -> str:
        terms = sorted(index.terms.items(), key=lambda term: -abs(term[1]))
        parts = [self.atom(atom) + (f" * {factor}" if factor != 1 else "") for atom, factor in terms]
        return " + ".join(parts + [str(index.offset)] * (index.offset != 0 or not parts))

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Axis):
            return atom.name
        if not isinstance(atom, Digit):
            return f"lookup({self.names[atom.value]}, {atom.extent})"
        text = self.index(atom.operand)
        text = text if text.isidentifier() else f"({text})"
        text += f" // {atom.divisor}" if atom.divisor > 1 else ""
        return f"({text} % {atom.modulus})" if atom.modulus else f"({text})"
