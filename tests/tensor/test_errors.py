import pytest

import graphcell as gc
from graphcell import Tensor, ops

# Each is called on float32[2, 3].
MISTAKES = [
    (lambda x: x + x.T, ValueError, "Add of float32[2, 3] and float32[3, 2]: cannot broadcast the shapes"),
    (lambda x: x @ x, ValueError, "MatMul of float32[2, 3] and float32[2, 3]: cannot contract 3 with 2\n"),
    (lambda x: ops.MatMul()(x, x.T.to("float16")), TypeError, "float16[3, 2]: needs operands of one dtype\n"),
    (lambda x: ops.MatMul()(x, x[0]), ValueError, "needs two matrices"),
    (lambda x: x & x, TypeError, "BitwiseAnd of float32[2, 3] and float32[2, 3]: is not defined for float32"),
    (lambda x: x.reshape(4, -1), ValueError, "Tensor.reshape of float32[2, 3]: cannot arrange 6 elements"),
    (lambda x: x.sum(2), ValueError, "Tensor.sum of float32[2, 3]: axis 2 is out of range"),
    (lambda x: x.sum((0, -2)), ValueError, "name one axis twice"),
    (lambda x: x.sum(0.0), TypeError, "an axis must be an int, not float"),
    (lambda x: x[:0].max(), ValueError, "an empty axis has no largest"),
    (lambda x: x.squeeze(0), ValueError, "can only drop axes of size 1"),
    (lambda x: x.transpose(0, 0), ValueError, "must name each of the 2 axes once"),
    (lambda x: x[2], IndexError, "index 2 is out of range for axis 0 of size 2"),
    (lambda x: x.__setitem__(0, x), ValueError, "cannot broadcast the shape (2, 3) to (3,)"),
    (lambda x: ops.cat([x, x.T]), ValueError, "Concat of float32[2, 3] and float32[3, 2]: needs shapes"),
    (lambda x: ops.Split(1, 2)(x), ValueError, "cannot cut axis 1 into 2 equal parts"),
    (lambda x: ops.slice(x, (1, 0), (2, 1)), ValueError, "does not fit"),
    (lambda x: ops.where(x, x, x), TypeError, "the condition must be bool"),
    (lambda x: ops.gather(x, x, 0), TypeError, "indices must be integers"),
    (lambda x: ops.bias_add(x, x[:, 0]), ValueError, "each of the 3 channels"),
    (lambda x: ops.assign(x, x[0]), ValueError, "cannot store the shape (3,)"),
    (lambda x: ops.MaxPool(3)(x[None, None]), ValueError, "a window of (3, 3) does not fit"),
    (lambda x: ops.Conv2D(4, 1)(x[None, None], x[None, None]), ValueError, "needs 4 kernels of size (1, 1)"),
    (lambda x: ops.topk(x, 4), ValueError, "cannot take 4 of 3 elements"),
    (lambda x: ops.relu(None), TypeError, "ReLU: expected a tensor, an array or numbers, not NoneType"),
    (lambda x: ops.relu(x, x), TypeError, "ReLU of float32[2, 3] and float32[2, 3]: takes 1 positional"),
    (lambda x: ops.sqrt(x, x), TypeError, "Sqrt of float32[2, 3] and float32[2, 3]: takes 1 positional"),
    (lambda x: ops.neg(), TypeError, "Neg: missing 1 required"),
    (lambda x: ops.MatMul()(x), TypeError, "MatMul of float32[2, 3]: missing 1 required"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[row[2][-40:] for row in MISTAKES])
def test_an_error_names_the_operator_the_shapes_and_the_line_in_both_modes(mistake, error, message):
    texts = []
    for function in (mistake, gc.ms_function(mistake, strict=True)):
        with pytest.raises(error) as caught:
            function(Tensor([[1.0, 2, 3], [4, 5, 6]]))
        texts.append(str(caught.value))
    assert texts[0] == texts[1]
    assert message in texts[0] and f"{__file__}:{mistake.__code__.co_firstlineno} in" in texts[0]


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: ops.ReduceSum(1), TypeError),
        (lambda: ops.Conv2D(4, 3, pad=1), ValueError),
        (lambda: ops.Conv2D(4, 0), ValueError),
        (lambda: ops.Conv2D(4, 3, data_format="CHWN"), ValueError),
        (lambda: ops.MaxPool(pad_mode="pad"), ValueError),
        (lambda: ops.Dropout(0.0), ValueError),
        (lambda: ops.Pad(((1, 2, 3),)), ValueError),
        (lambda: ops.Add("name"), TypeError),
        (lambda: ops.Add().shard([(1,), (1,)]), TypeError),
        (lambda: ops.Add().shard(None, ((1,),)), ValueError),
        (lambda: gc.set_seed(-1), ValueError),
    ],
)
def test_a_bad_attribute_is_refused_at_construction(build, error):
    with pytest.raises(error):
        build()
