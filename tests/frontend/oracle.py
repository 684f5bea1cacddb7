"""Compares a compiled call with the same call in plain Python, on eager tensors."""

import contextlib
import copy
import dataclasses
import inspect
import io

import numpy as np

from graphcell import Tensor, context, ms_function


def f32(value):
    return Tensor(np.array(value, np.float32))


def i32(value):
    return Tensor(np.array(value, np.int32))


@contextlib.contextmanager
def mode(chosen):
    before = context.get_context("mode")
    context.set_context(mode=chosen)
    try:
        yield
    finally:
        context.set_context(mode=before)


@dataclasses.dataclass
class Outcome:
    result: object
    error: object
    printed: str


def outcome(function, *args, **kwargs):
    result = error = None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*args, **kwargs)
        except Exception as raised:
            error = raised
    return Outcome(result, error, printed.getvalue())


def assert_same(got, want, pairs=None, where="result"):
    """Equal in type, structure and value, and in which parts are one object."""
    pairs = {} if pairs is None else pairs
    assert type(got) is type(want), f"{where}: {got!r} is not a {type(want).__name__} like {want!r}"
    if isinstance(want, Tensor | list | dict | np.ndarray) or hasattr(want, "__dict__"):
        if ("got", id(got)) in pairs or ("want", id(want)) in pairs:
            assert pairs.get(("got", id(got))) is want, f"{where}: aliasing differs"
            return
        pairs["got", id(got)], pairs["want", id(want)] = want, got
    if isinstance(want, Tensor | np.ndarray):
        a, b = np.asarray(got), np.asarray(want)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), where
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=where)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), f"{where}: {got!r} != {want!r}"
        for i, (a, b) in enumerate(zip(got, want)):
            assert_same(a, b, pairs, f"{where}[{i}]")
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), pairs, where)
    elif isinstance(want, float):
        np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=where)
    elif hasattr(want, "__dict__") and not inspect.isroutine(want):
        assert_same(vars(got), vars(want), pairs, where)
    else:
        assert got == want, f"{where}: {got!r} != {want!r}"


def assert_same_outcome(got, want, got_state=(), want_state=()):
    if want.error is None and got.error is not None:
        raise got.error
    assert type(got.error) is type(want.error), f"{got.error!r} != {want.error!r}"
    assert str(got.error) == str(want.error)
    assert got.printed == want.printed
    assert_same((got.result, got_state), (want.result, want_state))


def agrees(function, *calls, strict=True, raises=False):
    """Each of `calls` is the arguments of one call. Returns the compiled function."""
    compiled, raised = ms_function(function, strict=strict), False
    for args in calls:
        args = args if type(args) is tuple else (args,)
        plain_args, compiled_args = copy.deepcopy(args), copy.deepcopy(args)
        with mode(context.PYNATIVE_MODE):
            want = outcome(function, *plain_args)
        assert_same_outcome(outcome(compiled, *compiled_args), want, compiled_args, plain_args)
        if want.error is not None and not raises:
            raise want.error
        raised |= want.error is not None
    assert raised == raises
    return compiled


def _plain(function=None, **options):
    return function or _plain


def scenario(story):
    """A test that `story(jit)` gives and prints the same when `jit` compiles as when it does nothing."""

    def test():
        with mode(context.PYNATIVE_MODE):
            want = outcome(story, _plain)
        if want.error is not None:
            raise want.error
        assert_same_outcome(outcome(story, ms_function), want)

    return test
