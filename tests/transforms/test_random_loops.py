"""Random recurrences, compiled, against plain Python: in value and in every gradient."""

import importlib.util
import os
import random

import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, context
from graphcell.backend import recomputation
from graphcell.ir.loops import unrolled
from tests.frontend.oracle import mode

STATEMENTS = [
    "h = ops.tanh(x[{index}] @ w + h @ u)",
    "h = h * 0.5 + ops.sigmoid(y[:, {index}] @ w.T)",
    "out[{index}] = h @ u",
    "out[{index}] += h * h",
    "h = h + out[{index}] * 0.1",
    "side[:, {index}] = x[t] @ u",
    "total = total + h.T @ h",
    "h = ops.tanh(h @ (w @ u)) if h.sum() > 0 else h * 0.9",
    "h = ops.dropout(h, 0.2)",
    "a, b = ops.split(ops.tanh(h @ u), 2, 1); h = ops.cat([b * a, a], 1)",
    "a, b = ops.split(h @ u, 2, 1); h = ops.cat([ops.sigmoid(b), ops.tanh(a)], 1)",
    "rows.append(h * 2)",
    "h = call_recomputed(lambda z: ops.tanh(z @ w), (h,), {{}})",
    "h = ops.tanh((w @ h.T).T + h * t * 0.01)",
    "h = ops.tanh(ops.relu(ops.gelu(h @ u) @ w) + 0.1)",
]
PROGRAM = """
from graphcell import ops
from graphcell.transforms.gradients import call_recomputed

def function(x, y, w, u):
    h, out, side, total = x[0] * 1.0, x * 2, ops.zeros_like(y), w * 0
    rows = [h]
    for t in {steps}:
        {body}
    parts = h, out, side * y, total, ops.stack(rows, 1).cumsum(1)
    return sum([ops.sin(part).sum() for part in parts])
"""


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("GRAPHCELL_FUZZ_SEEDS", "0:6").split(":"))))
def test_a_random_recurrence_means_what_python_means(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(recomputation, "_SMALLEST_BYTES", 64)
    monkeypatch.setattr(unrolled, "_SMALLEST_STEP", 4)
    choose, count = random.Random(seed).choice, (34, 34, 7)[seed % 3]
    indices = ["t", "t", "-t - 1", "t + 1", f"{count} - t", "2", "t // 2"]
    body = "\n        ".join(choose(STATEMENTS).format(index=choose(indices)) for _ in range(4))
    steps = choose([f"range({count})", f"range({count} - 1, -1, -1)", f"range(1, {count})"])
    (tmp_path / "program.py").write_text(PROGRAM.format(steps=steps, body=body))
    spec = importlib.util.spec_from_file_location("program", tmp_path / "program.py")
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    shapes, rng = [(count + 1, 3, 4), (3, count + 1, 4), (4, 4), (4, 4)], np.random.default_rng(seed)
    inputs = [Tensor(rng.normal(size=shape) * 0.4) for shape in shapes]

    def results(function):
        gc.set_seed(1)
        value, gradients = function(*inputs)
        return np.concatenate([tensor.asnumpy().ravel() for tensor in (value, *gradients)])

    both = gc.value_and_grad(program.function, (0, 1, 2, 3))
    with mode(context.PYNATIVE_MODE):
        expected = results(both)
    np.testing.assert_allclose(results(gc.jit(both, strict=True)), expected, rtol=1e-6, atol=1e-8)
