"""Chooses the register tile and the cache blocks of a contraction, by a rough count of cycles.

The depth is cut in the same way for any number of threads, so every sum is added up in the same order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from graphcell.backend.cpu.convention import LINE_BYTES, PARALLEL_WORK
from graphcell.backend.cpu.target import Target
from graphcell.backend.llvm.evaluation import power_of_two_above
from graphcell.backend.loops.expressions import Expr, Load, indices_of, loads, walk
from graphcell.backend.loops.indices import Axis, split_extents
from graphcell.backend.loops.kernels import Contraction
from graphcell.backend.lowering.packed import PANEL
from graphcell.integers import ceil_div, round_up

ROUND = 16  # steps of the depth between two bouts of prefetching
_MOST_ROWS = 12  # each may need an address register
_FEW_ROWS = 512
_STREAMED = 1 << 18  # elements
_STREAMED_DEPTH = 1024  # each new block has to start its streams again
_SHORT_DEPTH = 160
_NEAR_BYTES = 28 << 10  # of the first-level cache
_ROW_BYTES = 1536  # of one row of the left operand in a block
_TILES_PER_STRIP = 8  # when the left operand is packed


class Right(Enum):
    """How the tile gets its right operand."""

    DIRECT = auto()  # vectors of columns, where they lie
    DOT = auto()  # vectors along the depth, where they lie: the tile holds dot products, lane by lane
    COPIED = auto()
    TRANSPOSED = auto()
    GATHERED = auto()


_PACKING_CYCLES = {Right.COPIED: 4, Right.TRANSPOSED: 8, Right.GATHERED: 20}  # for one vector


@dataclass(frozen=True)
class Tiling:
    right: Right
    packs_left: bool
    width: int  # lanes
    rows: int  # of the tile
    columns: int
    # The depth is `depth_parts` nested. A block holds `depth_step` of part `depth_level` and all inside it.
    depth_parts: tuple[int, ...] = ()
    depth_level: int = 0
    depth_step: int = 0
    panels: int = 1  # tiles across one unit of work
    strips: int = 1  # down one unit of work
    # One tile covers all rows, so a large right operand passes by once, as fast as memory can deliver it.
    streams: bool = False

    @property
    def tiles_per_strip(self) -> int:
        return _TILES_PER_STRIP if self.packs_left else 1

    @property
    def strip_rows(self) -> int:
        return self.rows * self.tiles_per_strip

    @property
    def depth_blocks(self) -> int:
        outside = math.prod(self.depth_parts[: self.depth_level])
        return outside * ceil_div(self.depth_parts[self.depth_level], self.depth_step)

    @property
    def block_depth(self) -> int:
        return self.depth_step * math.prod(self.depth_parts[self.depth_level + 1 :])

    @property
    def spreads_columns(self) -> bool:
        """Whether a tile's columns lie `panels` apart, so that each runs on into the next tile's."""
        return self.streams and self.right is Right.DOT

    @property
    def packs_right(self) -> bool:
        return self.right in _PACKING_CYCLES


def looks_ahead(kernel: Contraction, tile: Tiling) -> bool:
    """Whether so few tiles share a block of columns that waiting for it would show."""
    return tile.rows < min(kernel.row.extent, tile.strips * tile.strip_rows) <= _FEW_ROWS


def _is_contiguous(expr: Expr, axis: Axis, width: int) -> bool:
    """Whether each aligned run of `width` steps along `axis` loads adjacent elements, or one element."""
    lane = Axis("lane", width)
    aligned = {axis: Axis("vector", ceil_div(axis.extent, width)).position * width + lane.position}
    return all(load.index.substitute(aligned).stride(lane) in (0, 1) for load in loads([expr]))


def choose_tiling(kernel: Contraction, target: Target) -> Tiling:
    tile = min(_tiles(kernel, target), key=lambda tile: _cycles(kernel, tile, target))
    tile = replace(tile, streams=_is_far(kernel) and kernel.row.extent <= tile.rows and not tile.packs_right)
    return _with_units(kernel, _with_depth_blocks(kernel, tile), target)


def _is_far(kernel: Contraction) -> bool:
    """Whether the right operand is too large to be waiting in a core's own cache."""
    used = kernel.batch.extent * kernel.column.extent * kernel.depth.extent
    return any(min(used, load.buffer.size) >= _STREAMED for load in loads([kernel.right]))


def _tiles(kernel: Contraction, target: Target) -> Iterator[Tiling]:
    left, right, (_, row, column, depth) = kernel.left, kernel.right, kernel.axes
    lanes = target.lanes(left.dtype.itemsize)
    width = max(2, min(lanes, power_of_two_above(column.extent)))
    spare = target.registers - (1 if "fma" in target.features or not target.is_x86 else 2)
    if isinstance(right, Load) and depth.extent % lanes == 0:
        if all(_is_contiguous(x, depth, lanes) and depth in x.index.atoms() for x in (left, right)):
            for columns in (2, 4, 8):
                for rows in range(1, min(row.extent, spare // columns - 1, 6) + 1):
                    yield Tiling(Right.DOT, False, lanes, rows, columns)

    if _is_contiguous(right, column, width):
        packing = Right.COPIED
    else:
        packing = Right.TRANSPOSED if _is_contiguous(right, depth, width) else Right.GATHERED
    far_apart = not _is_contiguous(left, depth, 2) and left.index.stride(row) == 1 and row.extent > 32
    reuses = _most_direct_reuses(kernel, width, far_apart) if packing is Right.COPIED else 0
    most_rows = 16 if row.extent <= 16 else _MOST_ROWS  # those of a lone tile are at constant distances
    for vectors in range(1, min(ceil_div(column.extent, width), 6) + 1):
        for rows in range(1, min(row.extent, spare // vectors - 1, most_rows) + 1):
            direct = ceil_div(row.extent, rows) <= reuses
            packs_left = far_apart and (
                column.extent > vectors * width or (left.index.stride(depth) or 0) >= 256
            )
            yield Tiling(Right.DIRECT if direct else packing, packs_left, width, rows, vectors * width)


def _most_direct_reuses(kernel: Contraction, width: int, left_is_scattered: bool) -> float:
    """How many tiles may read the right operand where it lies, before packing it would have been faster."""
    right, column = kernel.right, kernel.column
    whole_vectors = {column: Axis(column.name, round_up(column.extent, width)).position}
    if not isinstance(right, Load) or not right.index.substitute(whole_vectors).within(right.buffer.size):
        return 0
    stride, itemsize = right.index.stride(kernel.depth), kernel.left.dtype.itemsize
    if stride is None:  # windows, which overlap, so that a packed copy would be larger
        return 2 if left_is_scattered or kernel.depth.extent > 256 else 6
    if abs(stride) <= PANEL or abs(stride) * kernel.depth.extent * itemsize <= 32 << 10:
        return math.inf
    return 6 if abs(stride) * itemsize <= 512 else 2


def _cycles(kernel: Contraction, tile: Tiling, target: Target) -> float:
    _, rows, columns, depth = (axis.extent for axis in kernel.axes)
    is_dot = tile.right is Right.DOT
    vectors = tile.columns if is_dot else tile.columns // tile.width
    products, loaded = tile.rows * vectors, tile.rows + vectors
    # Two multiply-adds and two loads a cycle, four instructions in all, and a latency of five. The right
    # operand streams from the second-level cache.
    streamed = loaded if is_dot and tile.rows * depth * kernel.left.dtype.itemsize > 12 << 10 else vectors
    step = max(products / 2, loaded / 2, (products + loaded + 3) / 4, 5, streamed * target.vector_bytes / 28)
    splits_lines = not is_dot and vectors * target.vector_bytes % LINE_BYTES != 0
    step += loaded / 8 + 0.75 * splits_lines
    blocks = ceil_div(depth, _deepest_block(kernel, tile))
    per_tile = step * depth / tile.width + 4 * products if is_dot else step * depth + 3 * products * blocks
    # Only a lone tile keeps the memory busy all the time.
    lines = depth * tile.columns * kernel.left.dtype.itemsize / LINE_BYTES
    waiting = 2.5 * lines if (tile.rows < rows or tile.packs_right) and _is_far(kernel) else 0
    fetching = _PACKING_CYCLES.get(tile.right, 0) * depth * vectors + waiting
    return ceil_div(columns, tile.columns) * (ceil_div(rows, tile.rows) * (per_tile + 20) + fetching)


def _deepest_block(kernel: Contraction, tile: Tiling) -> int:
    """A tile's rows stay in the first-level cache, or a packed strip of them and one panel of columns do."""
    nbytes = _NEAR_BYTES // (tile.strip_rows + tile.columns) if tile.packs_left else _ROW_BYTES
    reads_runs = tile.right is Right.TRANSPOSED and not tile.packs_left and tile.width >= PANEL
    most = _STREAMED_DEPTH if tile.streams or reads_runs else nbytes // kernel.left.dtype.itemsize
    # A short depth stays whole, which spares keeping the sums of all strips from one block to the next.
    return max(most, _SHORT_DEPTH) if kernel.depth.extent <= _SHORT_DEPTH else most


def _with_depth_blocks(kernel: Contraction, tile: Tiling) -> Tiling:
    indices = [index for expr in walk([kernel.left, kernel.right]) for index in indices_of(expr)]
    parts = split_extents(kernel.depth, indices)
    most = _deepest_block(kernel, tile)
    if tile.right is Right.DOT:
        if parts[-1] % tile.width:
            parts = (kernel.depth.extent,)
        parts, most = (*parts[:-1], parts[-1] // tile.width, tile.width), 4096
    elif isinstance(kernel.right, Load) and tile.right is Right.DIRECT:
        if min(kernel.right.index.stride(kernel.depth) or 0, kernel.column.extent) >= 1024:
            most = 16  # each step is in another page, and a core can prefetch in only so many at once
    level = next(level for level in range(len(parts)) if math.prod(parts[level + 1 :]) <= most)
    fitting = most // math.prod(parts[level + 1 :])
    step = ceil_div(parts[level], ceil_div(parts[level], fitting))
    multiple = ROUND // math.gcd(ROUND, math.prod(parts[level + 1 :]))
    if multiple <= fitting:  # blocks then begin at whole rounds and whole vectors
        step = min(round_up(step, multiple), parts[level])
    return replace(tile, depth_parts=parts, depth_level=level, depth_step=step)


def _with_units(kernel: Contraction, tile: Tiling, target: Target) -> Tiling:
    """Each unit packs its own columns and reads its own rows, so small units repeat that work."""
    batch, rows, columns, depth = (axis.extent for axis in kernel.axes)
    itemsize, strip_rows = kernel.left.dtype.itemsize, tile.strip_rows
    all_strips, all_panels = ceil_div(rows, strip_rows), ceil_div(columns, tile.columns)
    threads = target.threads if kernel.work >= PARALLEL_WORK else 1
    together = max(1, tile.width // tile.columns)  # the epilogue works in whole vectors

    # Columns that stay in each core's cache cost nothing, and a core then keeps the rows that it computed.
    stays_near = not tile.packs_right and 2 * columns * depth * itemsize <= target.cache_bytes
    fetching = 0 if stays_near else _PACKING_CYCLES.get(tile.right, 1)

    def fits(strips: int, panels: int) -> bool:
        sums = strip_rows * (strips if tile.block_depth < depth else 1)
        packed = tile.block_depth if panels > together else 0
        held = max(4 * packed, 2 * sums)  # with room for the next block, and rows
        return held * panels * tile.columns * itemsize <= target.cache_bytes

    def cycles(unit: tuple[int, int]) -> float:
        strips, panels = unit
        units = batch * ceil_div(all_strips, strips) * ceil_div(all_panels, panels)
        height, vectors = min(strips * strip_rows, rows), panels * tile.columns / tile.width
        reading = height / tile.width * (6 if tile.packs_left else 4)
        per_unit = depth * (height * vectors / 2 + fetching * vectors + reading) + 200
        return (ceil_div(units, threads) + 0.15 * (threads > 1)) * per_unit  # smaller units balance better

    candidates = [
        (strips, panels * together)
        for strips in _part_sizes(all_strips)
        for panels in _part_sizes(ceil_div(all_panels, together))
        if fits(strips, panels * together)
    ]
    strips, panels = min(candidates, key=cycles, default=(1, together))
    return replace(tile, strips=strips, panels=panels)


def _part_sizes(total: int) -> list[int]:
    """Sizes that cut `total` into nearly equal parts."""
    numbers = [
        *range(1, 17),
        *(factor << shift for shift in range(3, total.bit_length()) for factor in (2, 3)),
    ]
    return sorted({ceil_div(total, number) for number in numbers} | {1}, reverse=True)
