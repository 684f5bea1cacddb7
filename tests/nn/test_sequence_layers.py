import numpy as np
import pytest

import graphcell as gc
from graphcell import Tensor, nn
from tests.nn.formulas import assert_close, normal


def test_what_lies_past_a_sequences_length_reaches_no_gradient(mode):
    net, x = nn.RNN(2, 2), normal(3, 2, 2)
    x[1:, 0] = np.nan
    gradient = gc.grad(lambda x, lengths: net(x, None, lengths), None, net.trainable_params())
    assert all(np.isfinite(each).all() for each in gradient(Tensor(x), Tensor([1, 3])))
    with pytest.raises(ValueError, match="from 0 to the 3 steps"):
        gradient(Tensor(x), Tensor([1, 4]))


def test_is_causal_is_the_mask_of_later_positions(mode):
    layer, x = nn.MultiheadAttention(2, 1), Tensor(normal(3, 2))
    masked = layer(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(3))[1].asnumpy()
    assert_close(layer(x, x, x, is_causal=True)[1], masked)
    assert_close(layer(x, x, x, attn_mask=np.zeros((3, 3), bool), is_causal=True)[1], masked)
    assert ((masked > 0) == np.tri(3)).all()


def test_an_encoder_stacks_a_layer_that_knows_no_causal_flag(mode):
    class Doubling(nn.Cell):
        def construct(self, src, src_mask=None, src_key_padding_mask=None):
            return 2 * src

    assert_close(nn.TransformerEncoder(Doubling(), 3)(Tensor([1.0])), [8])


def test_a_lowered_layer_takes_a_tuple_as_its_state(mode):
    cell, x = nn.LSTMCell(2, 2), Tensor(normal(3, 2))
    exact = cell(x, (x, x))[0].asnumpy()
    lowered = cell.to_float(gc.float16)(x, (x, x))[0]
    assert lowered.dtype is gc.float16
    assert_close(lowered, exact, 5e-3)


X = Tensor(normal(3, 2, 4))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.LSTM(5, 2)(X), ValueError, "the last is 5"),
        (lambda: nn.LSTM(4, 2)(X, X), TypeError, r"a pair \(h, c\)"),
        (lambda: nn.GRU(4, 2)(X, X), ValueError, r"a state of shape \(1, 2, 2\)"),
        (lambda: nn.RNN(4, 2, nonlinearity="gelu"), ValueError, "'nonlinearity'"),
        (lambda: nn.MultiheadAttention(4, 3), ValueError, "must divide 4"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X[:2]), ValueError, "as many keys as values"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0]), ValueError, r"shape \(2, 3\)"),
    ],
)
def test_a_mistake_in_a_layer_is_named(mistake, error, message, mode):
    with pytest.raises(error, match=message):
        mistake()
