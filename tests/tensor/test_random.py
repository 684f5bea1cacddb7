import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import graphcell as gc
from graphcell import Tensor, ops


def draws(x):
    mask = ops.DropoutGenMask()(x.shape, 0.5)
    uniform, normal = ops.UniformReal()((3, 1, 5)), ops.normal((), 1.0, 2.0)
    return ops.Dropout(0.5)(x)[0], ops.DropoutDoMask()(x, mask, 0.5), ops.dropout(x), uniform, normal


def test_compiled_code_draws_what_eager_code_draws_and_follows_set_seed():
    def sequence(function, seed):
        gc.set_seed(seed)
        return np.array(
            [np.concatenate([t.asnumpy().ravel() for t in function(ops.ones((7, 9)))]) for _ in range(2)]
        )

    compiled = gc.ms_function(draws, strict=True)
    for seed in (1, 2):
        np.testing.assert_allclose(sequence(compiled, seed), sequence(draws, seed), rtol=1e-5)
    first, second = sequence(compiled, 1)
    assert (first != second).any() and (first != sequence(compiled, 2)[0]).any()
    assert gc.get_seed() == 2


def test_an_operator_with_a_seed_has_its_own_stream(run):
    ours, twin = ops.UniformReal(seed=5), ops.UniformReal(seed=5)
    found = [run(lambda: (ours((4,)), ops.UniformReal(seed=5)((4,)))) for _ in range(2)]
    expected = [twin((4,)).tolist() for _ in range(2)]
    assert [kept.tolist() for kept, _ in found] == expected and expected[0] != expected[1]
    assert [fresh.tolist() for _, fresh in found] == [expected[0]] * 2


def test_draws_follow_their_distributions():
    gc.set_seed(0)
    uniform, normal = ops.uniform((50, 4, 25), -1, 3).asnumpy(), ops.normal((5000,), 1, 2).asnumpy()
    assert stats.kstest(uniform.ravel(), stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 1e-3
    assert len(np.unique(uniform)) > 4990


def test_dropout_scales_what_it_keeps_and_its_gradient_uses_the_same_mask(run):
    gc.set_seed(0)
    step = gc.value_and_grad(lambda x: ops.Dropout(0.25)(x), has_aux=True)
    (y, mask), gradient = run(step, ops.ones(4000))
    assert y.tolist() == gradient.tolist() == (mask * 4).tolist()
    assert mask.mean().item() == pytest.approx(0.25, abs=0.03)


def test_dropout_can_keep_everything_or_nothing():
    x = Tensor([1.0, 2.0])
    assert ops.dropout(x, 0.0).tolist() == ops.dropout(x, training=False).tolist() == [1, 2]
    assert ops.Dropout(1.0)(x)[0].tolist() == [1, 2] and ops.dropout(x, 1.0).tolist() == [0, 0]


def test_threads_do_not_draw_the_same_numbers():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            drawn = list(pool.map(lambda _: tuple(ops.rand(4).tolist()), range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(drawn)) == len(drawn)
