import itertools
import random

import pytest

from graphcell.backend.loops.indices import ZERO, Axis, flatten, split_extents, unflatten

AXES = [Axis("a", 6), Axis("b", 8), Axis("c", 5)]


@pytest.mark.parametrize("seed", range(10))
def test_index_arithmetic_agrees_with_python(seed):
    rng = random.Random(seed)
    points = list(itertools.product(*[range(axis.extent) for axis in AXES]))
    known = [(axis.position, [point[k] for point in points]) for k, axis in enumerate(AXES)]
    for _ in range(60):
        (x, xs), (y, ys), n = rng.choice(known), rng.choice(known), rng.choice([1, 2, 3, 4, 6, 8, 24])
        operation = rng.choice(
            [
                lambda x, y, n: x * n + y,
                lambda x, y, n: x - y - n,
                lambda x, y, n: x // n,
                lambda x, y, n: x % n,
                lambda x, y, n: x // n * n + y % n,
            ]
        )
        index, values = operation(x, y, n), [operation(a, b, n) for a, b in zip(xs, ys)]
        known.append((index, values))
        assert index.low <= min(values) and max(values) <= index.high
        for k in rng.sample(range(len(points)), 20):
            assert (
                index.substitute({axis: ZERO + at for axis, at in zip(AXES, points[k])}) == ZERO + values[k]
            )


def test_reshaping_there_and_back_leaves_no_division():
    position = Axis("row", 12).position * 35 + Axis("column", 35).position
    for shape in [(3, 4, 5, 7), (2, 1, 210), (420,)]:
        assert flatten(unflatten(position, shape), shape) == position


def test_loops_split_where_a_transposition_needs_it():
    axis = Axis("i", 60)
    assert split_extents(axis, [flatten(unflatten(axis.position, (3, 4, 5))[::-1], (5, 4, 3))]) == (3, 4, 5)
