import collections
import inspect
import re

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import graphcell as gc
from graphcell import Tensor, models, nn, ops
from graphcell.exchange import ExportError
from graphcell.exchange.onnx import files
from tests.exchange.runtime import Exported
from tests.models.tiny import BERT, GPT2, RESNET, shaken
from tests.nn.conftest import mode

__all__ = ["mode"]
pytestmark = [
    pytest.mark.usefixtures("mode"),
    pytest.mark.parametrize("mode", [gc.PYNATIVE_MODE], indirect=True),
]


def floats(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return re.escape(f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}")


def lenet():
    return nn.SequentialCell(
        *(nn.Conv2d(1, 6, 5, pad_mode="valid", has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True), nn.ReLU(), nn.AvgPool2d(2, 2), nn.Flatten()),
        *(nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, 10)),
    )


def test_lenet_is_one_operator_for_each_layer_with_named_weights(tmp_path):
    net = shaken(lenet(), 0.05)
    exported = Exported(tmp_path, net, np.zeros((2, 1, 32, 32), np.float32))
    exported.check(floats(2, 1, 32, 32))
    layers = "Conv Relu MaxPool Conv Relu AveragePool Reshape Gemm Relu Gemm Relu Gemm Identity"
    assert [node.op_type for node in exported.graph.node] == layers.split()
    assert {tensor.name for tensor in exported.graph.initializer} > set(net.parameters_dict())


def test_resnet_keeps_its_batch_norms(tmp_path):
    exported = Exported(tmp_path, shaken(models.ResNet(RESNET)), floats(2, 3, 20, 20))
    exported.check(floats(2, 3, 20, 20), tolerance=1e-4)
    expected = "Conv BatchNormalization Relu MaxPool Add GlobalAveragePool Reshape Gemm Identity"
    assert exported.operators == set(expected.split())


@pytest.mark.parametrize("kind", ["sentences", "gpt2"])
def test_transformers_use_whole_operators_and_check_their_ids(kind, tmp_path):
    net = shaken(models.GPT2(GPT2) if kind == "gpt2" else models.SentenceEncoder(models.Bert(BERT)))
    ids, mask = np.array([[3, 1, 4, 1], [5, 9, 2, 0]]), np.array([[1, 1, 1, 1], [1, 1, 1, 0]])
    exported = Exported(tmp_path, net, ids, ids)
    exported.check(ids, mask, tolerance=1e-4)
    assert [input.name for input in exported.graph.input] == ["input_ids", "attention_mask"]
    assert exported.operators > {"Gemm", "MatMul", "Softmax", "LayerNormalization", "Gelu"}
    assert not exported.operators & {"Expand", "Pad", "Erf", "Sigmoid"}
    with pytest.raises((Fail, InvalidArgument), match="out of"):
        exported(ids + 20, mask)


def test_branches_and_loops_follow_the_data(tmp_path):
    def collatz(n, x):
        steps = 0
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n, x = 3 * n + 1, x * 0.5 + 1
            steps += 1
            if steps == 20:
                break
        return n, x, Tensor(steps)

    exported = Exported(tmp_path, collatz, np.array(6), floats(3))
    assert "Loop" in exported.operators
    for n in (1, 6, 27):
        exported.check(np.array(n), floats(3))


def test_a_gradient_through_a_loop(tmp_path):
    def grow(x):
        while x.sum() < 20:
            x = x * x + 1
        return x.sum()

    exported = Exported(tmp_path, gc.grad(grow), floats(2))
    for x in ([0.1, 0.2], [3, 1], [30, 1]):
        exported.check(np.array(x, np.float32))


def test_a_failed_assert_stops_the_run(tmp_path):
    def root(x):
        if x[0] > 0:
            assert x.min() >= 0
        return x * 2

    exported = Exported(tmp_path, root, floats(2))
    exported.check(np.float32([-1, -1]))
    exported.check(np.float32([1, 1]))
    with pytest.raises((Fail, InvalidArgument), match="check"):
        exported(np.float32([1, -1]))


def test_inputs_and_outputs_are_named_after_the_code(tmp_path):
    def split(pair, unused, scale):
        pair["a"][0] = 0
        return {"same": pair["b"], "both": (pair["a"] * scale, 3), "again": pair["b"]}

    x = Tensor(floats(2))
    exported = Exported(tmp_path, split, {"a": x, "b": x}, floats(1), 2.0)
    assert [input.name for input in exported.graph.input] == ["pair.a", "pair.b", "unused"]
    names = ["output.same", "output.both.0", "output.both.1", "output.again"]
    assert [output.name for output in exported.graph.output] == names
    results = exported(np.float32([1, 2]), np.float32([3, 4]), floats(1))
    assert [result.tolist() for result in results] == [[3, 4], [0, 4], 3, [3, 4]]
    np.testing.assert_array_equal(x.asnumpy(), floats(2))


def test_each_array_in_a_named_tuple_is_an_input_and_a_plain_tensor_is_named_by_its_path(tmp_path):
    class Shifted(nn.Cell):
        def construct(self, pair):
            return pair.a * pair.b + self.shift, np.float32(3), None

    net, pair = Shifted(), collections.namedtuple("Pair", "a b")(floats(2), floats(2))
    net.shift = Tensor([1.0, 2.0])
    exported = Exported(tmp_path, net, pair)
    assert [input.name for input in exported.graph.input] == ["pair.a", "pair.b"]
    assert "shift" in [tensor.name for tensor in exported.graph.initializer]
    assert [x.tolist() for x in exported(np.float32([1, 2]), np.float32([3, 4]))] == [[4, 10], 3]


def test_a_tensor_inside_an_argument_is_an_input_and_not_a_weight(tmp_path):
    class Batch:
        def __init__(self, x):
            self.x = x

    exported = Exported(tmp_path, lambda batch: batch.x + 1, Batch(Tensor(floats(2))))
    assert [input.name for input in exported.graph.input] == ["batch.x"]
    assert exported(np.float32([1, 2]))[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.LSTM(3, 4, bidirectional=True), (40, 2, 3)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8), (5, 2, 4)),
        (lambda: nn.Conv2dTranspose(4, 6, 3, stride=2, group=2), (1, 4, 3, 5)),
        (lambda: nn.GroupNorm(2, 4), (2, 4, 3, 3)),
        (lambda: nn.Dense(3, 2).to_float(gc.float16), (2, 3)),
    ],
    ids=["lstm", "transformer", "transposed", "group_norm", "mixed_precision"],
)
def test_layers(build, shape, tmp_path):
    Exported(tmp_path, shaken(build()), floats(*shape)).check(floats(*shape), tolerance=2e-3)


@pytest.mark.parametrize("dtype", [gc.float16, gc.bfloat16, gc.float64])
def test_other_float_types(dtype, tmp_path):
    def attention(x):
        x = x.astype(dtype)
        return (ops.softmax(x @ x.T * 0.5) @ ops.relu(x)).sum(1).astype(gc.float32)

    Exported(tmp_path, attention, floats(3, 4)).check(
        floats(3, 4), tolerance=1e-6 if dtype is gc.float64 else 3e-2
    )


def test_seeded_random_numbers_are_the_same(tmp_path):
    Exported(tmp_path, lambda x: x + ops.uniform((5,), 0, 1, seed=3), floats(5)).check(floats(5))


def prints(x):
    print(x)  # here
    return x


def falls_back(x):
    y = x + 1
    return y * np.random.rand()  # here


def drops_out(x):
    return ops.dropout(x + 1)  # here


class Training(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3).set_train()

    def construct(self, x):
        return self.norm(x)  # here


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (prints, "print"),
        (falls_back, "only Python"),
        (drops_out, "set_train"),
        (Training(), r"norm\.moving_"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(net, reason, tmp_path):
    (path := tmp_path / "net.onnx").write_text("old")
    line = line_of(getattr(net, "construct", net), "# here")
    with pytest.raises(ExportError, match=f"(?s){reason}.*{line}"):
        gc.export(net, floats(2, 3), file_name=path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_a_tensor_that_is_kept_in_an_attribute_gives_a_warning(tmp_path):
    class Remembers(nn.Cell):
        def construct(self, x):
            self.last = x + 1
            return x * 2

    with pytest.warns(UserWarning, match="does not keep"):
        exported = Exported(tmp_path, net := Remembers(), floats(2))
    assert not hasattr(net, "last")
    exported.check(floats(2))


def test_arguments_are_checked_and_the_suffix_is_added(tmp_path):
    net, x = nn.Dense(2, 2), floats(1, 2)
    with pytest.raises(ValueError, match="MINDIR"):
        gc.export(net, x, file_name=tmp_path / "net", file_format="MINDIR")
    with pytest.raises(ValueError, match="name of a file"):
        gc.export(net, x, file_name=f"{tmp_path}/")
    with pytest.raises(ValueError, match="last axis is 2"):
        gc.export(net, floats(1, 3), file_name=tmp_path / "net")
    with pytest.raises(ExportError, match="no tensor"):
        gc.export(lambda x: None, x, file_name=tmp_path / "net")
    with pytest.raises(ExportError, match=r"output\.1 is a set"):
        gc.export(lambda x: (x, set()), x, file_name=tmp_path / "net")
    gc.export(net, x, file_name=str(tmp_path / "net.v1"))
    assert [file.name for file in tmp_path.iterdir()] == ["net.v1.onnx"]


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES", 10_000)
    Exported(tmp_path, lenet(), floats(1, 1, 32, 32)).check(floats(1, 1, 32, 32))
    assert (tmp_path / "net.onnx").stat().st_size < 10_000 < (tmp_path / "net.onnx.data").stat().st_size
