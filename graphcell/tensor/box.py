"""The mutable box around an immutable IR value, which `Tensor` is built on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from graphcell.ir.autodiff import active_tapes
from graphcell.ir.origin import calling_line
from graphcell.ir.primitive import contents
from graphcell.ir.primitives.elementwise import copy, moved_to
from graphcell.ir.values import Array, NDArray, Value

if TYPE_CHECKING:
    from graphcell.tensor.tensor import Tensor


class Box:
    """Holds one value that no other box holds. A concrete one is C-contiguous, aligned and writable."""

    _tensor_class: ClassVar[type[Tensor]]  # for the modules that Tensor itself is built on
    _value: Value
    _stop_gradient: bool = True
    # For `a[index]`: (a, index). Item assignment on this box goes on into `a`.
    _base: tuple[Any, Any] | None = None
    # The user holds a NumPy array over the storage, so writes must land in that same storage.
    _exposed: bool = False

    @classmethod
    def _wrap(cls, value: Value) -> Self:
        box = object.__new__(cls)
        box._value = _claim(value)
        return box

    def _write(self, value: Value) -> None:
        """Replace the contents with a value of the same type. Every in-place operation ends here."""
        old = self._value
        if value.type is not old.type:
            value = moved_to(value, old.type.place)
            assert value.type is old.type, f"cannot write {value.type} into {old.type}"
        new = _claim(value)
        if self._exposed and isinstance(old, Array) and isinstance(new, Array):
            storage = old.data
            if old.pins:
                old.data = storage.copy()
            storage[...] = new.data
            new.move_to_host(storage)
            new.shared = True
        self._value = new
        if tracing.after_write is not None:
            tracing.after_write(self)

    def _expose(self) -> None:
        assert isinstance(self._value, Array)
        self._exposed = self._value.shared = True
        self._value.stamp = 0

    def _contents(self, differentiable: bool = True) -> NDArray:
        """The storage itself, for Python to read. Raises `NotConcreteError` on a traced box.

        Pass `differentiable=False` where no gradient could flow anyway: truth, integers and text.
        """
        data = contents(self._value)
        if differentiable:
            for tape in active_tapes():
                if self._value in tape.tracked:
                    tape.escapes.append((self._value, calling_line()))
        return data


def _claim(value: Value) -> Value:
    if value.boxed:
        value = copy(value)
    if type(value) is Array and not value.data.flags.carray:
        value.data = value.data.copy()
    value.boxed = True
    return value


class Scalar:
    """A Python bool, int or float whose value arrives only at run time.

    Operators take one wherever they take a Python number as data or as an index, and promote it as they
    would that number. Where they need the number itself they use `operator.index`, `int`, `float` or
    `bool` on it, and the frontend then specialises the code for it or falls back.
    """

    python_type: type

    @property
    def value(self) -> Value:
        """A scalar of bool, int64 or float64."""
        raise NotImplementedError


class _Tracing(threading.local):
    """The frontend's hooks, while it is parsing."""

    capture: Callable[[Any], Any] | None = None
    after_write: Callable[[Any], None] | None = None

    @contextmanager
    def hooks(self, capture: Any, after_write: Any) -> Iterator[None]:
        previous = self.capture, self.after_write
        self.capture, self.after_write = capture, after_write
        try:
            yield
        finally:
            self.capture, self.after_write = previous


tracing = _Tracing()
B = TypeVar("B", bound=Box)


def captured(box: B) -> B:
    """A tensor that an operator keeps for itself, such as random state, as the running trace sees it.

    The compiled code keeps using this same box, so change its contents and never replace it.
    """
    return box if tracing.capture is None else tracing.capture(box)
