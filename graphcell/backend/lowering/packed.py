"""Products and convolutions whose weights `packing` has laid out. They exist only inside the back end.

A packed matrix is [panel, depth, column in the panel], so each vector of a tile reads a stream of its own.
"""

from __future__ import annotations

from graphcell.backend.lowering import formulas
from graphcell.backend.lowering.formulas import Formula
from graphcell.ir.primitive import Primitive

PANEL = 16  # columns: a cache line of float32

# Its operand, in memory of its own in row-major order.
stored = Primitive("stored", lambda x: x)
packed_matmul = Primitive("packed_matmul", lambda x, panels, columns: x.with_shape((x.shape[0], columns)))
# Its matrix has a row for each tap and input channel, or there is a matrix for each of Winograd's points.
packed_conv = Primitive(
    "packed_conv",
    lambda x, panels, shape, geometry: x.with_shape(
        (x.shape[0], shape[0], *geometry.output_size(x.shape, shape))
    ),
)


def matrices(panels: Formula, columns: int) -> Formula:
    """[batch, depth, column], as a view."""
    *outer, _, depth, _ = panels.shape
    return formulas.view(
        panels,
        (outer[0] if outer else 1, depth, columns),
        lambda at: (*at[: len(outer)], at[2] // PANEL, at[1], at[2] % PANEL),
    )
