"""Code for attention: the scores of one block of queries at a time, in scratch memory.

A unit of work packs one batch's keys and values. Each block of queries is then scored against them, goes
through the passes row by row, and is mixed. Trailing keys that are masked for the whole block are left out.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from graphcell.backend.attention import masking
from graphcell.backend.attention.kernel import Attention, Mixture, Rows
from graphcell.backend.cpu.convention import LINE_BYTES, CpuKernel
from graphcell.backend.cpu.scratch_matrices import Matrix, Tile
from graphcell.backend.cpu.transposition import transposed
from graphcell.backend.llvm.evaluation import Lanes, Point, combine_lanes
from graphcell.backend.llvm.stores import Total
from graphcell.backend.llvm.types import BOOL, Type
from graphcell.backend.llvm.values import Value, larger, smaller, where
from graphcell.backend.loops.expressions import Apply, Buffer, Expr, loads
from graphcell.backend.loops.indices import ZERO, Axis, Index
from graphcell.integers import ceil_div, round_up
from graphcell.ir.primitives.elementwise import maximum

_TILES_PER_BLOCK = 4
_KEYS_PER_SUM = 128  # so that the values which a block's tiles share stay in the first-level cache
_UNITS_PER_THREAD = 4
_PREFETCHED = 128  # features


def emit_attention(code: CpuKernel, kernel: Attention) -> None:
    _Emitter(code, kernel).emit()


def _count_of(total: Value, size: int) -> Value:
    """`ceil_div`, at run time."""
    return (total + (size - 1)).binary("udiv", size)


def _reached(roots: Sequence[Expr], known: Container[Expr]) -> list[Expr]:
    """The expressions that the roots need, if those that are `known` need nothing."""
    found, pending = dict[Expr, None](), list(roots)
    while pending:
        expr = pending.pop()
        if expr not in found:
            found[expr] = None
            pending += expr.operands if isinstance(expr, Apply) and expr not in known else ()
    return list(found)


def _shared_between_passes(kernel: Attention) -> list[Expr]:
    """What one pass computes for each key, and a later one needs again."""
    passes = [[store.value for store in stage.stores] for stage in kernel.passes]
    computed: set[Expr] = set()
    shared: list[Expr] = []
    for roots in [*passes, [mixture.weights for mixture in kernel.mixtures]]:
        needed = [expr for expr in _reached(roots, computed) if isinstance(expr, Apply)]
        shared += [expr for expr in needed if expr in computed]
        computed |= kernel.varying.intersection(needed)
    return shared


class _Emitter:
    def __init__(self, code: CpuKernel, kernel: Attention) -> None:
        self.code, self.function, self.kernel = code, code.function, kernel
        self.masking = masking.find_masking(kernel)
        self.dtype = kernel.scores[0].result.dtype
        self.width = width = code.target.lanes(self.dtype.itemsize)
        self.tile = tile = Tile(8 if code.target.registers == 32 else 6, 2, width)
        self.block_rows = tile.rows * _TILES_PER_BLOCK
        self.panels = ceil_div(kernel.key.extent, tile.columns)
        self.padded_keys = self.panels * tile.columns
        self.overhang = round_up(tile.rows, width)  # by which a tile over the keys may pass their end

        self.packed = {rows: self.matrix(rows.along, rows.feature) for rows in kernel.operands}
        self.key_panels = {
            rows: Matrix(code.scratch(self.dtype, self.padded_keys * self.pitch(rows.feature)), tile.columns)
            for rows in dict.fromkeys(scores.keys for scores in kernel.scores)
        }
        self.sums = {m: self.matrix(self.kept_axis(m), m.rows.feature) for m in kernel.mixtures}
        # The last pass writes the weights over the scores.
        weights, pitch = dict.fromkeys(m.weights for m in kernel.mixtures), self.padded_keys + self.overhang
        blocks = [
            Matrix(code.scratch(self.dtype, self.block_rows * pitch), pitch)
            for _ in range(max(len(kernel.scores), len(weights)))
        ]
        self.scores, self.weights = dict(zip(kernel.scores, blocks)), dict(zip(weights, blocks))
        self.lines = {expr: Buffer(expr.dtype, self.padded_keys) for expr in _shared_between_passes(kernel)}
        for line in self.lines.values():
            code.reserve(line)
        self.batch = self.first = ZERO  # of the block being written: its batch, and its first query

    def kept_axis(self, mixture: Mixture) -> Axis:
        return self.kernel.query if mixture.rows.along == self.kernel.key else self.kernel.key

    def tile_over(self, feature: Axis) -> Tile:
        vectors = ceil_div(feature.extent, self.width)
        is_odd = vectors == 1 or (vectors == 3 and self.code.target.registers == 32)
        return replace(self.tile, vectors=vectors) if is_odd else self.tile

    def pitch(self, feature: Axis) -> int:
        columns = self.tile_over(feature).columns
        return round_up(feature.extent, columns)

    def height(self, along: Axis) -> int:
        return self.block_rows if along == self.kernel.query else self.padded_keys

    def matrix(self, along: Axis, feature: Axis) -> Matrix:
        pitch = self.pitch(feature)
        return Matrix(self.code.scratch(self.dtype, (self.height(along) + self.overhang) * pitch), pitch)

    def number(self, value: float, lanes: int = 1) -> Value:
        return self.function.constant(Type("float", 8 * self.dtype.itemsize).times(lanes), value)

    # ---------------------------------------------------------------- the whole

    def emit(self) -> None:
        code, kernel = self.code, self.kernel
        over_queries = [m for m in kernel.mixtures if m.rows.along == kernel.query]
        over_keys = [m for m in kernel.mixtures if m.rows.along == kernel.key]
        blocks, threads = ceil_div(kernel.query.extent, self.block_rows), code.target.threads
        wanted = ceil_div(_UNITS_PER_THREAD * threads, kernel.batch.extent)
        pieces = 1 if over_queries or threads == 1 else min(wanted, ceil_div(blocks, 2))
        for self.batch, piece in code.parallel([kernel.batch.extent, pieces]):
            largest_of_keys = self.pack(kernel.key, ZERO)
            for rows, panels in self.key_panels.items():
                self.pack_panels(rows, panels)
            self.clear(over_queries)
            # Pieces take turns, because under a causal mask the later blocks have more work.
            for turn in code.range(ceil_div(blocks, pieces), _count_of(blocks - code.value(piece), pieces)):
                self.first = code.assumed(turn * pieces + piece, blocks) * self.block_rows
                keys = self.weigh(larger(largest_of_keys, self.pack(kernel.query, self.first)))
                self.clear(over_keys)
                for mixture in kernel.mixtures:
                    (self.mix_keys if mixture in over_keys else self.mix_queries)(mixture, keys)
                self.write(over_keys, self.first)
            self.write(over_queries, ZERO)

    def queries(self) -> Iterator[tuple[Index, Index]]:
        """Each query's place in the block, and in the batch."""
        return self.code.steps(self.first, self.block_rows, self.kernel.query.extent)

    def queries_in_block(self) -> Value:
        return smaller(self.kernel.query.extent - self.code.value(self.first), self.block_rows)

    def tiles_of_queries(self) -> Iterator[Index]:
        for tile in self.code.range(_TILES_PER_BLOCK, _count_of(self.queries_in_block(), self.tile.rows)):
            yield tile * self.tile.rows

    # ---------------------------------------------------------------- operands and results

    def features(self, along: Axis, row: Index, feature: Axis) -> Iterator[tuple[Index, Point]]:
        for vector in self.code.range(ceil_div(feature.extent, self.width)):
            lanes = self.code.lanes_below(vector * self.width, feature.extent, self.width)
            bindings = {
                self.kernel.batch: self.batch,
                along: row,
                feature: vector * self.width + lanes.position,
            }
            yield vector * self.width, self.code.at(bindings, lanes)

    def pack(self, along: Axis, first: Index) -> Value:
        """Copy the operands' rows. Gives the bits of the largest magnitude; a NaN's are larger still."""
        zero = self.number(0, self.width)
        bits = Type("int", zero.type.bits)
        largest = self.function.variable(zero.reinterpret(bits))
        for local in self.code.range(self.height(along)):
            row = self.code.clamped(first + local, along.extent)
            for rows in (rows for rows in self.packed if rows.along == along):
                for column, point in self.features(along, row, rows.feature):
                    vector = point.in_used_lanes(point.real(rows.element).splat(self.width), zero)
                    assert isinstance(vector, Value)
                    self.packed[rows].at(local, column).store(vector)
                    if self.masking:
                        largest.value = larger(largest.value, abs(vector).reinterpret(bits))
        return largest.value

    def pack_panels(self, rows: Rows, panels: Matrix) -> None:
        code, width, pitch = self.code, self.width, self.pitch(rows.feature)
        for panel in code.range(self.panels):
            for vector in code.range(self.tile.vectors):
                for k in code.range(ceil_div(rows.feature.extent, width)):
                    corner = self.packed[rows].at(panel * self.tile.columns + vector * width, k * width)
                    for i, line in enumerate(transposed([corner.at(j, 0).load(width) for j in range(width)])):
                        panels.at(panel * pitch + k * width + i, vector * width).store(line)

    def prefetch(self, query: Index) -> None:
        """While a query is weighed, fetch a row of each operand that comes next, and of each result."""
        kernel = self.kernel
        places = [(m.result, self.kept_axis(m), m.rows.feature, self.batch, query) for m in kernel.mixtures]
        for rows in kernel.operands:
            is_key = rows.along == kernel.key
            ahead = (self.batch + 1, query) if is_key else (self.batch, query + self.block_rows)
            places += [(load, rows.along, rows.feature, *ahead) for load in loads([rows.element])]
        for load, along, feature, batch, row in places:
            batch = self.code.clamped(batch, kernel.batch.extent)
            for column in range(0, min(feature.extent, _PREFETCHED), LINE_BYTES // load.dtype.itemsize):
                point = self.code.at({kernel.batch: batch, along: row, feature: ZERO + column})
                point.prefetch(load.buffer, load.index)

    def clear(self, mixtures: Sequence[Mixture]) -> None:
        for mixture in mixtures:
            size = self.height(self.kept_axis(mixture)) * self.pitch(mixture.rows.feature)
            for vector in self.code.range(size // self.width):
                self.sums[mixture].at(0, vector * self.width).store(self.number(0, self.width))

    def write(self, mixtures: Sequence[Mixture], first: Index) -> None:
        for mixture in mixtures:
            along, result = self.kept_axis(mixture), mixture.result
            for local, row in self.code.steps(first, self.height(along), along.extent):
                for column, point in self.features(along, row, mixture.rows.feature):
                    point.store(
                        result.buffer, result.index, self.sums[mixture].at(local, column).load(self.width)
                    )

    # ---------------------------------------------------------------- products

    def score(self, panels: Value) -> None:
        for scores, block in self.scores.items():
            queries, feature = self.packed[scores.queries], scores.keys.feature
            for panel in self.code.range(self.panels, panels):
                keys = self.key_panels[scores.keys].at(panel * self.pitch(feature), 0)
                for row in self.tiles_of_queries():
                    result = block.at(row, panel * self.tile.columns)
                    self.tile.multiply(queries.at(row, 0), keys, result, feature.extent, None, adds=False)

    def columns(self, feature: Axis) -> Iterator[Index]:
        columns = self.tile_over(feature).columns
        for panel in self.code.range(self.pitch(feature) // columns):
            yield panel * columns

    def mix_keys(self, mixture: Mixture, keys: Value) -> None:
        tile, weights = self.tile_over(mixture.rows.feature), self.weights[mixture.weights]
        for part in self.code.range(
            ceil_div(self.padded_keys, _KEYS_PER_SUM), _count_of(keys, _KEYS_PER_SUM)
        ):
            key = part * _KEYS_PER_SUM
            depth = smaller(keys - self.code.value(key), _KEYS_PER_SUM)
            for column in self.columns(mixture.rows.feature):
                rows = self.packed[mixture.rows].at(key, column)
                for row in self.tiles_of_queries():
                    result = self.sums[mixture].at(row, column)
                    tile.multiply(weights.at(row, key), rows, result, _KEYS_PER_SUM, depth, adds=True)

    def mix_queries(self, mixture: Mixture, keys: Value) -> None:
        tile, weights = self.tile_over(mixture.rows.feature), self.weights[mixture.weights].transposed()
        for part in self.code.range(ceil_div(self.padded_keys, tile.rows), _count_of(keys, tile.rows)):
            key, depth = part * tile.rows, self.queries_in_block()
            for column in self.columns(mixture.rows.feature):
                rows, result = self.packed[mixture.rows].at(0, column), self.sums[mixture].at(key, column)
                tile.multiply(weights.at(key, 0), rows, result, self.block_rows, depth, adds=True)

    # ---------------------------------------------------------------- from scores to weights

    def weigh(self, largest: Value) -> Value:
        """Leave the block's weights in scratch memory, and give the number of keys that have any."""
        function, extent = self.function, self.kernel.key.extent
        panels = function.variable(self.unmasked_panels(largest) if self.masking else self.panels)
        again = function.variable(function.constant(BOOL, True))
        with function.while_(lambda: again.value):
            tried, again.value = panels.value, False
            keys = smaller(tried * self.tile.columns, extent)
            self.score(tried)
            for local, query in self.queries():
                self.prefetch(query)
                row = self.weigh_row(local, query, keys)
                if self.masking:
                    with function.if_((tried < self.panels) & ~self.may_skip(row, self.masking)):
                        again.value, panels.value = True, self.panels
        return smaller(panels.value * self.tile.columns, extent)

    def at_keys(self, query: Index, vector: Index) -> Point:
        kernel, first = self.kernel, vector * self.width
        lanes = self.code.lanes_below(first, kernel.key.extent, self.width)
        bindings = {kernel.batch: self.batch, kernel.query: query, kernel.key: first + lanes.position}
        return self.code.at(bindings, lanes)

    def weigh_row(self, local: Index, query: Index, keys: Value) -> Point:
        """Gives a point that holds the results of the passes."""
        code, kernel, width = self.code, self.kernel, self.width
        row, whole = (
            code.at({kernel.batch: self.batch, kernel.query: query}),
            code.at({}, Lanes(width, width)),
        )
        saved: dict[Expr, Buffer] = {}
        vectors = _count_of(keys, width)

        def sweep(roots: Sequence[Expr]) -> Iterator[tuple[Index, Point]]:
            needed = _reached(roots, saved)
            for vector in code.range(ceil_div(kernel.key.extent, width), vectors):
                point, place = self.at_keys(query, vector), vector * width + whole.lanes.position
                point.held = row.held | {
                    scores.result.buffer: block.at(local, vector * width).load(width)
                    for scores, block in self.scores.items()
                }
                for expr in (expr for expr in needed if expr in saved):
                    point.provide(expr, whole.load(saved[expr], place))
                for expr in (expr for expr in needed if expr in self.lines and expr not in saved):
                    whole.store(self.lines[expr], place, point.evaluate(expr))
                yield vector * width, point
            saved.update((expr, self.lines[expr]) for expr in needed if expr in self.lines)

        for stage in kernel.passes:
            totals = {store: Total(self.function, store, width) for store in stage.stores}
            for _, point in sweep([store.value for store in stage.stores]):
                for store, total in totals.items():
                    total.add(point.real(store.value), point)
            for store, total in totals.items():
                row.held[store.buffer] = combine_lanes(total.reducer, total.value)
        for column, point in sweep(list(self.weights)):
            for expr, block in self.weights.items():
                block.at(local, column).store(point.real(expr).splat(width))
        end = code.counter(vectors * width, self.padded_keys + 1)
        for block in self.weights.values():
            for offset in range(0, self.overhang, width):
                block.at(local, end + offset).store(self.number(0, width))
        return row

    # ---------------------------------------------------------------- masks

    def unmasked_panels(self, largest_bits: Value) -> Value:
        """How many panels of keys remain without those at the end that the whole block masks."""
        function, found, width = self.function, self.masking, self.width
        assert found is not None
        bits = combine_lanes(maximum, largest_bits)
        assert isinstance(bits, Value)
        largest = bits.reinterpret(self.number(0).type)
        reach = largest * largest * (2.0 * found.scores.keys.feature.extent)
        left = function.variable(ceil_div(self.kernel.key.extent, width))
        masked = function.variable(largest < masking.LARGEST_OPERAND)
        with function.while_(lambda: masked.value & (left.value > 1)):
            vector = self.code.counter(left.value - 1, ceil_div(self.kernel.key.extent, width))
            visible = function.variable(function.constant(BOOL.times(width), False))
            for _, query in self.queries():
                for score in (reach, -reach):
                    point = self.at_keys(query, vector)
                    point.held[found.scores.result.buffer] = score
                    is_high = ~(point.real(found.logits).splat(width) < masking.MASKED)
                    visible.value = point.in_used_lanes(visible.value | is_high, visible.value)
            masked.value = ~visible.value.any()
            left.value = where(masked.value, left.value - 1, left.value)
        return _count_of(left.value, self.tile.vectors)

    def may_skip(self, row: Point, found: masking.Masking) -> Value:
        highest = row.held[found.maximum]
        assert isinstance(highest, Value)
        holds = (highest > masking.UNMASKED) & (highest < masking.LARGEST_ROW_VALUE)
        for expr in found.row_values:
            holds = holds & (abs(row.real(expr)) < masking.LARGEST_ROW_VALUE)
        return holds
