"""Cells that hold a sequence of other Cells."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from graphcell.nn import arguments
from graphcell.nn.cell import Cell

__all__ = ["CellDict", "CellList", "SequentialCell"]


class _Cells(Cell):
    """Each item is an attribute. One that was given no name is named by its position."""

    def __init__(self, items: Iterable[tuple[str | None, Cell]], auto_prefix: bool) -> None:
        super().__init__(auto_prefix)
        self._names: tuple[str, ...] = ()
        self._refill(items)

    def _items(self) -> list[tuple[str | None, Cell]]:
        return [(None if name == str(i) else name, getattr(self, name)) for i, name in enumerate(self._names)]

    def _refill(self, items: Iterable[tuple[str | None, Cell]]) -> None:
        named = [
            (str(i) if name is None else name, self._checked(cell)) for i, (name, cell) in enumerate(items)
        ]
        names = [name for name, _ in named]
        if len(set(names)) < len(names):
            raise KeyError(f"The Cells of this {type(self).__name__} would share a name: {names}.")
        for name in self._names:
            delattr(self, name)
        for name, cell in named:
            self._add(name, cell)

    def _add(self, name: str, cell: Cell) -> None:
        if isinstance(name, str) and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}. Use another name.")
        super().insert_child_to_cell(name, cell)
        self._names += (name,)

    def insert_child_to_cell(self, child_name: str, child_cell: Any) -> None:
        """Replace the Cell of that name, or add one at the end."""
        if child_name in self._names:
            setattr(self, child_name, self._checked(child_cell))
        else:
            self._add(child_name, self._checked(child_cell))

    def _checked(self, cell: Cell) -> Cell:
        if callable(cell) and not isinstance(cell, Cell | type):
            raise TypeError(
                f"{type(self).__name__}: 'cell' must be a Cell, not an operator or a function. Use the layer "
                "from nn, or call it in the `construct` of a Cell of your own."
            )
        return arguments.instance(self, "cell", cell, Cell, "a Cell")

    def _position(self, index: Any) -> int:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Index {position} is out of range for a {type(self).__name__} of {len(self)}.")
        return position

    @property
    def cell_list(self) -> list[Cell]:
        """The Cells, in a new list."""
        return [getattr(self, name) for name in self._names]

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = tuple(other for other in self._names if other != name)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cell_list)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            # A view: the Parameters keep the names they have here.
            kind = SequentialCell if isinstance(self, SequentialCell) else CellList
            return kind(self.cell_list[index], auto_prefix=False)
        return getattr(self, self._names[self._position(index)])

    def __setitem__(self, index: int, cell: Cell) -> None:
        setattr(self, self._names[self._position(index)], self._checked(cell))

    def __delitem__(self, index: int | slice) -> None:
        items = self._items()
        del items[index if isinstance(index, slice) else self._position(index)]
        self._refill(items)

    def append(self, cell: Cell) -> Self:
        """Add a Cell at the end."""
        self._add(str(len(self)), self._checked(cell))
        return self

    def extend(self, cells: Iterable[Cell]) -> Self:
        """Add Cells at the end."""
        for cell in [self._checked(cell) for cell in cells]:
            self.append(cell)
        return self

    __iadd__ = extend

    def insert(self, index: int, cell: Cell) -> None:
        """Add a Cell before `index`. The Parameters of those after it get their new positions as names."""
        items = self._items()
        items.insert(index, (None, cell))
        self._refill(items)


class SequentialCell(_Cells):
    """Feeds each Cell the result of the one before. Takes Cells, or a list or a dict of them."""

    def __init__(self, *args: Any, auto_prefix: bool = True) -> None:
        cells = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple, Mapping)) else args
        super().__init__(
            cells.items() if isinstance(cells, Mapping) else [(None, cell) for cell in cells], auto_prefix
        )

    def construct(self, x: Any) -> Any:
        for name in self._names:
            x = getattr(self, name)(x)
        return x


class CellList(_Cells):
    """A list whose Cells are children of the Cell that holds it. It cannot be called."""

    def __init__(self, cells: Iterable[Cell] = (), auto_prefix: bool = True) -> None:
        arguments.instance(self, "cells", cells, Iterable, "a list of Cells")
        super().__init__([(None, cell) for cell in cells], auto_prefix)


class CellDict(Cell):
    """A dict whose Cells are children of the Cell that holds it. It cannot be called."""

    def __init__(self, cells: Mapping[str, Cell] | Iterable[tuple[str, Cell]] = ()) -> None:
        super().__init__()
        self.update(cells)

    def __getitem__(self, name: str) -> Cell:
        return self.name_cells()[name]

    def __setitem__(self, name: str, cell: Cell) -> None:
        self.insert_child_to_cell(name, arguments.instance(self, "cell", cell, Cell, "a Cell"))

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __len__(self) -> int:
        return len(self.name_cells())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: object) -> bool:
        return name in self.name_cells()

    def keys(self) -> list[str]:
        """The names, in the order in which they were added."""
        return list(self.name_cells())

    def values(self) -> list[Cell]:
        """The Cells."""
        return self.cells()

    def items(self) -> list[tuple[str, Cell]]:
        """The pairs (name, Cell)."""
        return list(self.name_cells().items())

    def pop(self, name: str) -> Cell:
        """Remove a Cell, and return it."""
        cell = self[name]
        delattr(self, name)
        return cell

    def update(self, cells: Mapping[str, Cell] | Iterable[tuple[str, Cell]]) -> None:
        """Add or replace Cells, from a dict or from pairs."""
        for name, cell in dict(cells).items():
            self[name] = cell

    def clear(self) -> None:
        """Remove all the Cells."""
        for name in self.keys():
            self.pop(name)
