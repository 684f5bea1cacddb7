"""Typed addresses in generated code: scalar, vector, masked, gathered and atomic accesses."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from graphcell.backend.llvm.types import BOOL, I32, I64, POINTER, Type
from graphcell.backend.llvm.values import Value


@dataclass(frozen=True, eq=False)
class Pointer:
    """With a vector for `address`, each lane has its own element; otherwise lanes are adjacent."""

    address: Value
    element: Type
    invariant: bool = False  # what it loads does not change, so a load may move or be shared

    @staticmethod
    def to(address: Value, element: Type = I64) -> Pointer:
        """From an address held as a pointer or as an integer."""
        return Pointer(address if address.type.kind == "pointer" else address.to(POINTER), element)

    def __add__(self, offset: Value | int) -> Pointer:
        function, base = self.address.function, self.address
        step = function.as_value(offset)
        if step.number == 0:
            return self
        type = base.type.times(max(base.lanes, step.lanes))
        moved = function.pure(type, f"getelementptr {self.element}, {base}, {step}", base, step)
        return Pointer(moved, self.element, self.invariant)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Any) -> None:
        function = self.address.function
        (self + offset).store(value if isinstance(value, Value) else function.constant(self.element, value))

    def of(self, element: Type) -> Pointer:
        return replace(self, element=element)

    @property
    def _align(self) -> str:
        return f"align {self.element.bits // 8}"

    def _masked(self, operation: str, type: Type, *arguments: Value) -> str:
        address, function = self.address, self.address.function
        name = f"llvm.masked.{operation}.{type.suffix}.{address.type.suffix}"
        text = function.call_text(name, type if operation in ("load", "gather") else None, *arguments)
        return text.replace(str(address), f"{address.type} {self._align} {address.name}")

    def _mask(self, mask: Value | None, lanes: int) -> Value:
        return (self.address.function.constant(BOOL, True) if mask is None else mask).splat(lanes)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Lanes outside `mask` touch no memory and hold zero."""
        address, function = self.address, self.address.function
        type, operands = self.element.times(max(lanes, address.lanes)), [address]
        if mask is None and address.lanes == 1:
            text = f"load {type}, {address}, {self._align}"
        elif type.lanes == 1:
            assert mask is not None
            loaded = function.variable(function.constant(type, 0))
            with function.if_(mask):
                loaded.value = self.load()
            return loaded.value
        else:
            operands += [self._mask(mask, type.lanes), function.constant(type, 0)]
            text = self._masked("load" if address.lanes == 1 else "gather", type, *operands)
        return function.pure(type, text, *operands) if self.invariant else function.impure(type, text)

    def store(self, value: Value, mask: Value | None = None) -> None:
        address, function = self.address, self.address.function
        if mask is None and address.lanes == 1:
            function.emit(f"store {value}, {address}, {self._align}")
        elif value.lanes == 1:
            assert mask is not None
            with function.if_(mask):
                self.store(value)
        else:
            operation = "store" if address.lanes == 1 else "scatter"
            function.emit(self._masked(operation, value.type, value, address, self._mask(mask, value.lanes)))
            if operation == "store" and value.type.kind != "float" and value.type.bits < 64:
                # LLVM 22 merges a narrowing into a masked store that is its only use. If it then finds that
                # the mask has one lane, it stores that lane at its old width.
                function.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
                function.emit(f"call void (...) @llvm.fake.use({value})")

    def prefetch(self, near: bool = False) -> None:
        """Ask for a line in the second-level cache, or if `near` in the first. Any address will do."""
        function = self.address.function
        read, level, data = (function.constant(I32, number) for number in (0, 3 if near else 2, 1))
        function.call("llvm.prefetch.p0", self.address, read, level, data)

    def atomic_load(self) -> Value:
        text = f"load atomic {self.element}, {self.address} seq_cst, {self._align}"
        return self.address.function.impure(self.element, text)

    def atomic(self, operation: str, operand: Value | int) -> Value:
        """Apply "add", "sub" or "xchg" to the element, and give what it held before."""
        function = self.address.function
        value = operand if isinstance(operand, Value) else function.constant(self.element, operand)
        return function.impure(self.element, f"atomicrmw {operation} {self.address}, {value} seq_cst")
