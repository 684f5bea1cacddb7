"""Recurrent layers and their single steps. Gates and Parameters' names are in PyTorch's order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from graphcell.ir.dtypes import DType, float32
from graphcell.nn import arguments
from graphcell.nn.cell import Cell
from graphcell.nn.layer.basic import Dropout
from graphcell.nn.layer.weights import parameter
from graphcell.tensor import functional as F
from graphcell.tensor.initializers import Uniform
from graphcell.tensor.tensor import Tensor, is_traced

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNCell"]

State = tuple[Tensor, ...]  # (h,) or (h, c)


def _tanh_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (F.tanh(from_input + from_hidden),)


def _relu_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (F.relu(from_input + from_hidden),)


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = from_input.chunk(3, 1), from_hidden.chunk(3, 1)
    new = F.tanh(x_new + F.sigmoid(x_reset + h_reset) * h_new)
    return (new + F.sigmoid(x_update + h_update) * (state[0] - new),)


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, new, emit = (from_input + from_hidden).chunk(4, 1)
    memory = F.sigmoid(keep) * state[1] + F.sigmoid(admit) * F.tanh(new)
    return F.sigmoid(emit) * F.tanh(memory), memory


def _plain_step(owner: Cell, nonlinearity: str) -> Callable[..., State]:
    is_tanh = arguments.choice(owner, "nonlinearity", nonlinearity, ("tanh", "relu")) == "tanh"
    return _tanh_step if is_tanh else _relu_step


class _Recurrent(Cell):
    _gates: ClassVar[int] = 1
    _states: ClassVar[int] = 1
    _step: Callable[..., State]

    def __init__(self, input_size: int, hidden_size: int, has_bias: bool) -> None:
        super().__init__()
        self.input_size = arguments.integer(self, "input_size", input_size)
        self.hidden_size = arguments.integer(self, "hidden_size", hidden_size)
        self.has_bias = arguments.flag(self, "has_bias", has_bias)

    def _add_weights(self, suffix: str, inputs: int, dtype: DType) -> None:
        rows, init = self._gates * self.hidden_size, Uniform(self.hidden_size**-0.5)
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.hidden_size),
        }
        if self.has_bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        for name, shape in shapes.items():
            setattr(self, name + suffix, parameter(name + suffix, init, shape, dtype))

    def _projected(self, x: Tensor, which: str) -> Tensor:
        bias = getattr(self, f"bias_{which}") if self.has_bias else None
        return F.dense(x, getattr(self, f"weight_{which}"), bias)

    def _checked(self, x: Any, ndim: int) -> Tensor:
        x = arguments.as_tensor(x)
        if x.ndim != ndim or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} needs an input with {ndim} axes, of which the last is "
                f"{self.input_size}, got shape {x.shape}."
            )
        return x

    def _initial(self, hx: Any, shape: tuple[int, ...], dtype: DType) -> State:
        if hx is None:
            return tuple([F.zeros(shape, dtype) for _ in range(self._states)])
        if isinstance(hx, (tuple, list)) != (self._states == 2) or (self._states == 2 and len(hx) != 2):
            wanted = "a pair (h, c)" if self._states == 2 else "a Tensor"
            raise TypeError(f"{type(self).__name__} needs {wanted} as its state.")
        state = tuple([arguments.as_tensor(part) for part in (hx if self._states == 2 else [hx])])
        for part in state:
            if part.shape != shape:
                raise ValueError(f"{type(self).__name__} needs a state of shape {shape}, got {part.shape}.")
            if part.dtype is not dtype:
                raise TypeError(f"{type(self).__name__} needs a {dtype.name} state, got {part.dtype.name}.")
        return state

    def extend_repr(self) -> str:
        return f"input_size={self.input_size}, hidden_size={self.hidden_size}"


class _OneStep(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, has_bias: bool = True, dtype: DType = float32):
        super().__init__(input_size, hidden_size, has_bias)
        self._add_weights("", input_size, dtype)

    def construct(self, x: Tensor, hx: Any = None) -> Any:
        x = self._checked(x, 2)
        state = self._initial(hx, (x.shape[0], self.hidden_size), x.dtype)
        state = self._step(self._projected(x, "ih"), self._projected(state[0], "hh"), state)
        return state if self._states == 2 else state[0]


class RNNCell(_OneStep):
    """One step of `RNN`: (x, h) gives the next h. Both are (batch, features)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        has_bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: DType = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias, dtype)
        self._step = _plain_step(self, nonlinearity)


class GRUCell(_OneStep):
    """One step of `GRU`: (x, h) gives the next h. Both are (batch, features)."""

    _gates, _step = 3, staticmethod(_gru_step)


class LSTMCell(_OneStep):
    """One step of `LSTM`: (x, (h, c)) gives the next (h, c). All are (batch, features)."""

    _gates, _states, _step = 4, 2, staticmethod(_lstm_step)


class _Sequence(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: DType = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        self.num_layers = arguments.integer(self, "num_layers", num_layers)
        self.batch_first = arguments.flag(self, "batch_first", batch_first)
        self.bidirectional = arguments.flag(self, "bidirectional", bidirectional)
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        self.dropout_op = Dropout(p=self.dropout)
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            for direction in self._directions:
                inputs = hidden_size * len(self._directions) if layer else input_size
                self._add_weights(f"_l{layer}{direction}", inputs, dtype)

    def construct(self, x: Tensor, hx: Any = None, seq_length: Any = None) -> tuple[Tensor, Any]:
        x = self._checked(x, 3)
        x = x.swapaxes(0, 1) if self.batch_first else x
        runs = self.num_layers * len(self._directions)
        initial = self._initial(hx, (runs, x.shape[1], self.hidden_size), x.dtype)
        is_valid = None if seq_length is None else self._valid_steps(x, seq_length)
        x = x if is_valid is None else F.where(is_valid, x, 0)  # the padding may hold anything, NaN too
        finals: list[State] = []
        for layer in range(self.num_layers):
            inputs, outputs = self.dropout_op(x) if layer else x, []
            for direction in self._directions:
                state = tuple([part[len(finals)] for part in initial])
                output, state = self._run(inputs, state, is_valid, f"_l{layer}{direction}")
                outputs.append(output)
                finals.append(state)
            x = F.cat(outputs, 2)
        final = tuple([F.stack(parts) for parts in zip(*finals)])
        return x.swapaxes(0, 1) if self.batch_first else x, final if self._states == 2 else final[0]

    def _valid_steps(self, x: Tensor, seq_length: Any) -> Tensor:
        lengths = arguments.lengths(self, "seq_length", seq_length, x.shape[1], x.shape[0])
        return (F.arange(x.shape[0]).expand_dims(1) < lengths).expand_dims(2)

    def _run(self, x: Tensor, state: State, is_valid: Tensor | None, suffix: str) -> tuple[Tensor, State]:
        projected = self._projected(x, f"ih{suffix}")  # all steps in one large product

        def advance(t: Any, state: State) -> State:
            new = self._step(projected[t], self._projected(state[0], f"hh{suffix}"), state)
            if is_valid is None:
                return new
            return tuple([F.where(is_valid[t], after, before) for after, before in zip(new, state)])

        outputs, state = _scan(advance, state, x.shape[0], suffix.endswith("_reverse"))
        return outputs if is_valid is None else F.where(is_valid, outputs, 0), state


def _scan(advance: Callable[[Any, State], State], state: State, steps: int, backwards: bool) -> Any:
    """The first part of the state after each step, and the whole of the last state."""
    outputs = F.zeros((steps, *state[0].shape), state[0].dtype)
    if not steps:
        return outputs, state
    if not is_traced(outputs):  # in eager code, each write to `outputs` would copy all of it
        rows = {}
        for t in range(steps)[:: -1 if backwards else 1]:
            state = advance(t, state)
            rows[t] = state[0]
        return F.stack([rows[t] for t in range(steps)]), state
    for done in range(Tensor(steps)):  # a tensor, so that a short loop is not unrolled either
        t = steps - 1 - done if backwards else done
        state = advance(t, state)
        outputs[t] = state[0]
    return outputs, state


class RNN(_Sequence):
    """Layers of h = tanh(x·W_ihᵀ + b_ih + h·W_hhᵀ + b_hh), or of the same with `nonlinearity="relu"`.

    `(x, hx=None, seq_length=None)` gives `(output, h)`. x and the output are (steps, batch, features), or
    (batch, steps, features) with `batch_first`. A state is (layers·directions, batch, hidden_size). A
    sample's steps past its `seq_length` leave its state alone, and give zeros.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: DType = float32,
        *,
        nonlinearity: str = "tanh",
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, has_bias, batch_first, dropout, bidirectional, dtype
        )
        self._step = _plain_step(self, nonlinearity)


class GRU(_Sequence):
    """Layers of gated recurrent units. It is called like `RNN`."""

    _gates, _step = 3, staticmethod(_gru_step)


class LSTM(_Sequence):
    """Layers of long short-term memory. It is called like `RNN`, with a pair (h, c) as each state."""

    _gates, _states, _step = 4, 2, staticmethod(_lstm_step)
