"""Random programs in which one kernel holds vectors of several dtypes, and so of several widths."""

from graphcell.ir import dtypes
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives import reductions as r
from graphcell.ir.primitives.sorting import argsort
from tests.backend.random_graphs import RandomProgram, bounded

NUMBERS = [dtype for dtype in dtypes.ALL if dtype.kind in ("int", "uint", "float")]


class MixedProgram(RandomProgram):
    DIMS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 65)
    DTYPES = (*RandomProgram.DTYPES, dtypes.bfloat16, dtypes.float16, dtypes.int16, dtypes.int64)

    def __call__(self, *inputs):
        *results, last, other = super().__call__(*inputs)
        return [*results, last > 0, self.in_any_dtype(other)]

    def in_any_dtype(self, x):
        return e.cast(e.abs_(x), self.random.choice(NUMBERS))

    def binary(self, x, values):
        step = self.random.choice([super().binary] * 3 + [self.elsewhere] * 2 + [self.curved])
        return step(x, values)

    def elsewhere(self, x, values):
        a = self.in_any_dtype(x)
        b = e.cast(e.abs_(self.shaped_like(x, values)), a.dtype)
        made = self.random.choice([e.add, e.mul, e.minimum, e.lt, lambda a, b: e.floor_div(a, b + 1)])(a, b)
        if x.ndim and self.random.random() < 0.3:
            made = self.random.choice([r.reduce_max, r.reduce_min])(made, axes=self.axes(x))
        return bounded(e.cast(made, x.dtype))

    def curved(self, x, values):
        """At whole numbers these are far from where rounding could go either way."""
        function = self.random.choice([e.exp, e.tanh, e.sin, e.erf])
        wide = e.cast(bounded(x), self.random.choice([dtypes.float32, dtypes.float64]))
        return bounded(e.cast(e.round_(function(wide) * 2), x.dtype))

    def reduction(self, x, values):
        chance = self.random.random()
        if chance < 0.05:
            return bounded(e.cast(bounded(argsort(x, descending=chance < 0.02)), x.dtype))
        if chance < 0.1:
            return bounded(e.cast(bounded(r.argmin(x, axis=self.axes(x)[-1])), x.dtype))
        if chance < 0.15:
            return r.reduce_prod(e.sign(x * 2 + 1), axes=self.axes(x))
        return super().reduction(x, values)


class LargeProgram(MixedProgram):
    """Large enough for threads, transposition in registers and sums in pieces."""

    DIMS = (*MixedProgram.DIMS, 64, 100, 128, 129, 257, 1025)
    DTYPES = RandomProgram.DTYPES
    LARGEST = 300_000

    def shape(self):
        while len(shape := super().shape()) < 2 or max(shape) < 64:
            pass
        return shape

    def convolution(self, x, values):
        return super().convolution(x, values) if x.type.size <= MixedProgram.LARGEST else x
