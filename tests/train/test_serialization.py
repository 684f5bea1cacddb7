import json
import os
import pickle
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import graphcell as gc
from graphcell import Parameter, Tensor, nn
from graphcell.atomic import replacing
from graphcell.ir import dtypes
from graphcell.train.serialization import CheckpointError, ckpt_file
from graphcell.train.serialization.safetensors_file import read_safetensors, write_safetensors

# MindSpore 2.10 wrote the .ckpt files.
SAMPLES = Path(__file__).parent / "checkpoints"
both_formats = pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])


class SmallCNN(nn.Cell):
    def __init__(self, classes=3):
        super().__init__()
        self.conv, self.bn, self.fc = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dense(64, classes)
        self.rest = nn.SequentialCell(nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten())

    def construct(self, x):
        return self.fc(self.rest(self.bn(self.conv(x))))


class Holder(nn.Cell):
    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)


def plain(values):
    return {
        name: value if isinstance(value, str) else (value.dtype.name, value.tolist())
        for name, value in values.items()
    }


def weights(net):
    return [parameter.tolist() for parameter in net.get_parameters()]


def test_mindspores_weights_give_mindspores_output_in_a_net_that_is_already_compiled():
    net, expected = SmallCNN(), np.load(SAMPLES / "small_cnn.npz")
    net(Tensor(expected["input"]))
    left = gc.load_param_into_net(net, gc.load_checkpoint(SAMPLES / "small_cnn.ckpt"), strict_load=True)
    assert left == ([], []) and not left
    np.testing.assert_allclose(net(Tensor(expected["input"])).asnumpy(), expected["output"], atol=1e-5)


@pytest.mark.parametrize("name", ["mixed.ckpt", "mixed_v1.safetensors"])
def test_stored_samples_keep_loading(name):
    assert plain(gc.load_checkpoint(SAMPLES / name)) == {
        "half": ("float16", [1.5, -2]),
        "brain": ("bfloat16", [1.5, -2]),
        "double": ("float64", [[1e-300], [3]]),
        "long": ("int64", [2**40, -1]),
        "flag": ("bool", [True, False]),
        "scalar": ("float32", 2.5),
        "epoch_num": ("int64", 7),
        "lr": ("float32", float(np.float32(0.01))),
        "note": "héllo",
    }


@pytest.mark.parametrize("name", ["small_cnn.ckpt", "mixed.ckpt", "with_crc.ckpt"])
def test_we_write_the_same_bytes_as_mindspore(name, tmp_path):
    gc.save_checkpoint(gc.load_checkpoint(SAMPLES / name), tmp_path / name, crc_check="crc" in name)
    assert (tmp_path / name).read_bytes() == (SAMPLES / name).read_bytes()


@both_formats
def test_every_dtype_shape_and_layout_comes_back(suffix, tmp_path):
    grid = np.arange(6).reshape(2, 3)
    saved = {d.name: grid.astype(d.numpy).T for d in dtypes.ALL if suffix == "ckpt" or d.itemsize < 16}
    saved |= {"swapped": grid.astype(">f4"), "empty": np.ones(0), "é/0-d": np.array(True), "x": grid[:, :0]}
    extra = {"epoch": 3, "done": False, "note": "", "rate": Tensor(0.5)}
    gc.save_checkpoint(saved, tmp_path / "new" / f"a.{suffix}", append_dict=extra)
    loaded = gc.load_checkpoint(tmp_path / "new" / f"a.{suffix}")
    added = {"epoch": ("int64", 3), "done": ("bool", False), "note": "", "rate": ("float32", 0.5)}
    assert plain(loaded) == plain(saved) | added
    assert isinstance(loaded["x"], Parameter) and loaded["x"].name == "x" and loaded["x"].shape == (2, 0)


def test_safetensors_files_go_to_and_from_the_library(tmp_path):
    strided = np.arange(6.0).reshape(2, 3).T
    write_safetensors(tmp_path / "ours", {"w": strided, "trainer/step": np.array(4)}, {"note": "x"})
    assert np.array_equal(safetensors.numpy.load_file(tmp_path / "ours")["w"], strided)
    assert read_safetensors(tmp_path / "ours")[1] == {"note": "x"}
    assert list(gc.load_checkpoint(tmp_path / "ours")) == ["trainer/step", "w"]
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "theirs.ckpt")
    assert plain(gc.load_checkpoint(tmp_path / "theirs.ckpt")) == {"w": ("float64", [1, 1])}


def test_a_large_tensor_is_cut_into_entries_that_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(ckpt_file, "PIECE_BYTES", 16)
    gc.save_checkpoint([{"name": "big", "data": Tensor(np.arange(5))}], tmp_path / "a.ckpt")
    assert (tmp_path / "a.ckpt").read_bytes().count(b"big") == 3
    assert gc.load_checkpoint(tmp_path / "a.ckpt")["big"].tolist() == [0, 1, 2, 3, 4]


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def entry(name, sizes, type, data):
    return field(1, field(1, name) + field(2, sizes + field(2, type) + field(3, data)))


def test_an_older_file_writes_a_scalar_with_the_shape_zero(tmp_path):
    (tmp_path / "a.ckpt").write_bytes(entry(b"n", b"\x08\x00", b"Int8", b"\x05"))
    assert gc.load_checkpoint(tmp_path / "a.ckpt")["n"].tolist() == 5


def test_a_name_without_a_suffix_gets_its_formats(tmp_path):
    gc.save_checkpoint(nn.Dense(1, 1), str(tmp_path / "a"))
    gc.save_checkpoint(nn.Dense(1, 1).trainable_params(), tmp_path / "b.1", format="safetensors")
    assert sorted(os.listdir(tmp_path)) == ["a.ckpt", "b.1.safetensors"]
    assert set(gc.load_checkpoint(tmp_path / "a")) == set(gc.load_checkpoint(tmp_path / "b.1"))


def test_names_can_be_chosen(tmp_path):
    def names(**options):
        return list(gc.load_checkpoint(SAMPLES / "small_cnn.ckpt", **options))

    assert names(filter_prefix=["bn", "fc"]) == ["conv.weight"]
    assert names(specify_prefix="fc.", choice_func=lambda name: "bias" in name) == ["fc.bias"]
    with pytest.raises(CheckpointError, match="no tensor that passes"):
        names(specify_prefix="head")
    gc.save_checkpoint(SmallCNN(), tmp_path / "a", choice_func=lambda name: name.startswith("conv"))
    assert list(gc.load_checkpoint(tmp_path / "a")) == ["conv.weight"]


def test_what_is_left_over_is_reported(caplog):
    left = gc.load_param_into_net(nn.Dense(1, 1), {"weight": Tensor([[2.0]]), "epoch": Tensor(1)})
    assert left and left == (["bias"], ["epoch"]) and "bias" in caplog.text


def test_names_may_differ_by_a_prefix_unless_loading_is_strict():
    alone, inner = nn.Dense(2, 2), nn.Dense(2, 2)
    nested = Holder(body=inner).parameters_dict()
    assert gc.load_param_into_net(alone, nested, strict_load=True).not_loaded == ["weight", "bias"]
    assert not gc.load_param_into_net(alone, nested) and weights(alone) == weights(inner)
    other = nn.Dense(2, 2)
    assert not gc.load_param_into_net(inner, other.parameters_dict()) and weights(inner) == weights(other)


def test_a_prefix_is_not_guessed_between_equals_or_taken_from_optimizer_state():
    twins = Holder(a=nn.Dense(1, 1), b=nn.Dense(1, 1)).parameters_dict()
    assert gc.load_param_into_net(nn.Dense(1, 1), twins).not_loaded == ["weight", "bias"]
    state = {"weight": Tensor([[1.0]]), "moments.bias": Tensor([1.0])}
    assert gc.load_param_into_net(nn.Dense(1, 1), state).not_loaded == ["bias"]


@both_formats
def test_training_goes_on_exactly_from_a_saved_step_cell(suffix, tmp_path):
    def make(rate):
        net = nn.Dense(2, 1)
        return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params(), rate))

    first, second, batch = make(0.1), make(0.5), (Tensor([[1.0, 2.0]]), Tensor([[3.0]]))
    first(*batch)
    gc.save_checkpoint(first, tmp_path / f"a.{suffix}")
    gc.load_checkpoint(tmp_path / f"a.{suffix}", second, strict_load=True)
    first(*batch), second(*batch)
    assert weights(first) == weights(second)


@pytest.mark.parametrize(
    ("bias", "strict", "message"),
    [
        (np.ones(2, np.float16), False, r"'bias' is float16\[1\] in the net and float16\[2\]"),
        (np.ones(1, np.int32), False, r"int32\[1\] in the checkpoint"),
        (np.ones(1, np.float32), True, "strict_load"),
        (np.full(1, 1e6), False, "1000000.0, which is out of range"),
    ],
)
def test_a_tensor_that_does_not_fit_leaves_the_net_untouched(bias, strict, message):
    net = nn.Dense(1, 1, dtype=gc.float16)
    before = weights(net)
    with pytest.raises(RuntimeError, match=message):
        gc.load_param_into_net(net, {"weight": Tensor([[7]], gc.float16), "bias": Tensor(bias)}, strict)
    assert weights(net) == before
    gc.load_param_into_net(net, {"weight": Tensor([[7.0]]), "bias": Tensor(np.float64(2))})
    assert weights(net) == [[[7]], [2]] and net.bias.dtype is gc.float16


def test_a_file_for_another_net_is_named():
    with pytest.raises(CheckpointError, match=r"(?s)small_cnn.ckpt.*'fc.weight' is float32\[5, 64\]"):
        gc.load_checkpoint(SAMPLES / "small_cnn.ckpt", SmallCNN(5))
    with pytest.raises(CheckpointError, match="mixed.ckpt: it is for another net"):
        gc.load_checkpoint(SAMPLES / "mixed.ckpt", SmallCNN())


def header(tensors, data=b""):
    text = json.dumps(tensors).encode()
    return struct.pack("<Q", len(text)) + text + data


CRC, OURS = (SAMPLES / "with_crc.ckpt").read_bytes(), (SAMPLES / "mixed_v1.safetensors").read_bytes()
HUGE = b"\x08" + b"\x80" * 8 + b"\x40"
DAMAGE = {
    "it is empty": b"",
    "claims 25 bytes, and 8 are left": CRC[:10],
    "do not match their checksum.$": CRC.replace(b"half", b"calf"),
    "do not match their checksum,": OURS[:-1] + b"\x01",
    "truncated or damaged safetensors": OURS[:-1],
    "damaged safetensors": header({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}),
    "has version '2'": OURS.replace(b'version":"1"', b'version":"2"'),
    "the type F8_E4M3": header({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}, b"0"),
    f"'w' has 1 bytes, .* needs {2**62}": entry(b"w", HUGE, b"Int8", b"0"),
    "impossible shape": entry(b"w", HUGE * 2 + b"\x08\x00", b"Int8", b""),
    "'w' has the type 'Int4'": entry(b"w", b"", b"Int4", b"0"),
    "'a' twice": b"".join(entry(name, b"", b"Int8", b"0") for name in (b"a", b"b", b"a")),
    "'table' is a hash table": field(1, field(1, b"table") + field(3, b"")),
    "a pickle": pickle.dumps({}),
    "a web page": b"<!DOCTYPE html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
    "starts with b'hello'": b"hello",
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_named_with_the_cause(message, tmp_path):
    (tmp_path / "bad.ckpt").write_bytes(DAMAGE[message])
    with pytest.raises(CheckpointError, match=f"bad.ckpt: .*{message}"):
        gc.load_checkpoint(tmp_path / "bad.ckpt")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: gc.load_checkpoint(p), FileNotFoundError, "does not exist"),
        (lambda p: gc.load_checkpoint(p.parent), ValueError, "folder"),
        (lambda p: gc.load_checkpoint(SAMPLES / "mixed.ckpt", crc_check=True), ValueError, "without a check"),
        (lambda p: gc.load_checkpoint(SAMPLES / "mixed.ckpt", format="safetensors"), ValueError, "a ckpt"),
        (lambda p: gc.load_checkpoint(p, filter_prefix=[1]), TypeError, "filter_prefix"),
        (lambda p: gc.save_checkpoint(p, SmallCNN()), TypeError, "must be a path"),
        (lambda p: gc.save_checkpoint(SmallCNN(), p.parent), IsADirectoryError, "folder"),
        (lambda p: gc.save_checkpoint(nn.ReLU(), p), ValueError, "nothing to save"),
        (lambda p: gc.save_checkpoint({"a": [1]}, p), TypeError, "'a' must be a tensor"),
        (lambda p: gc.save_checkpoint({"a": 1}, p, append_dict={"a": 2}), ValueError, "'a' twice"),
        (lambda p: gc.save_checkpoint({"a": 1}, p, enc_key=b"0" * 16), ValueError, "encrypted"),
        (lambda p: gc.save_checkpoint({"a": 1}, p, format="npz"), ValueError, "'safetensors'"),
    ],
)
def test_a_bad_argument_is_named_and_writes_nothing(call, error, message, tmp_path):
    with pytest.raises(error, match=message):
        call(tmp_path / "a.ckpt")
    assert not os.listdir(tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_save_keeps_the_old_file_and_the_next_save_clears_up(tmp_path):
    gc.save_checkpoint({"n": 1}, tmp_path / "a.ckpt")
    if not (child := os.fork()):
        try:
            with replacing(tmp_path / "a.ckpt") as draft:
                draft.write_bytes(b"half")
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    assert len(os.listdir(tmp_path)) == 2 and int(gc.load_checkpoint(tmp_path / "a.ckpt")["n"]) == 1
    gc.save_checkpoint({"n": 2}, tmp_path / "b.ckpt")
    assert sorted(os.listdir(tmp_path)) == ["a.ckpt", "b.ckpt"]


def test_a_save_spares_another_that_is_under_way_and_a_failed_one_leaves_nothing(tmp_path):
    with replacing(tmp_path / "slow") as draft:
        draft.write_text("whole")
        gc.save_checkpoint({"n": 1}, tmp_path / "a.ckpt")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "slow") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert sorted(os.listdir(tmp_path)) == ["a.ckpt", "slow"] and (tmp_path / "slow").read_text() == "whole"


@both_formats
def test_a_file_gets_the_usual_mode_and_is_written_through_a_link(suffix, tmp_path):
    (tmp_path / "usual").touch()
    (tmp_path / f"link.{suffix}").symlink_to("real")
    gc.save_checkpoint({"n": 1}, tmp_path / f"link.{suffix}")
    assert (tmp_path / "real").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_bfloat16_loads_in_a_process_that_has_not_used_it(tmp_path):
    gc.save_checkpoint([{"name": "w", "data": Tensor([1.5], gc.bfloat16)}], tmp_path / "w.safetensors")
    program = "import graphcell as gc; assert gc.load_checkpoint('w.safetensors')['w'].item() == 1.5"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
