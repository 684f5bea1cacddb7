import json
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from graphcell import models
from tests.models.references import GPT2_OPTIONS, gpt2_weights, publish

WEIGHTS = gpt2_weights()


@pytest.fixture(autouse=True)
def without_the_hub(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)


def test_a_name_needs_the_extra_and_a_path_must_exist(tmp_path):
    with pytest.raises(ImportError, match=r"\[models\]"):
        models.GPT2.from_pretrained("someone/model")
    with pytest.raises(FileNotFoundError, match="no folder"):
        models.GPT2.from_pretrained(str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match="has no config.json"):
        models.GPT2.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no revision"):
        models.GPT2.from_pretrained(tmp_path, revision="main")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_shards_with_a_prefix_load_as_float32(dtype, tmp_path):
    (publish(tmp_path, GPT2_OPTIONS, WEIGHTS) / "model.safetensors").unlink()
    files = {f"transformer.{name}": f"{i % 2}.safetensors" for i, name in enumerate(WEIGHTS)}
    for file in set(files.values()):
        shard = {
            key: array.astype(dtype) for key, array in zip(files, WEIGHTS.values()) if files[key] == file
        }
        save_file(shard, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    found = models.GPT2.from_pretrained(tmp_path).blocks[1].mlp.expand.weight.asnumpy()
    np.testing.assert_array_equal(
        found, WEIGHTS["h.1.mlp.c_fc.weight"].astype(dtype).astype(np.float32).T, strict=True
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model_type": "llama"}, NotImplementedError, "model_type='llama'"),
        ({"scale_attn_by_inverse_layer_idx": True}, NotImplementedError, "implements only False"),
        ({"rotary_dim": 4}, NotImplementedError, "pass rotary_dim=None"),
        ({"activation_function": "swiglu"}, ValueError, "swiglu"),
        ({"n_head": 3}, ValueError, "must divide"),
        ({"n_embd": "8"}, TypeError, "n_embd"),
        ({"n_layer": 10**9}, ValueError, "n_layer"),
        ({"n_layer": 3}, ValueError, r"Missing: blocks\.2"),
        ({"n_layer": 1}, ValueError, r"Left over: h\.1"),
        ({"vocab_size": 10**12}, ValueError, r"wte\.weight .* float32\[23, 8\]"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        models.GPT2.from_pretrained(publish(tmp_path, GPT2_OPTIONS | options, WEIGHTS))


def test_changes_replace_options(tmp_path):
    publish(tmp_path, GPT2_OPTIONS | {"note": "mine"}, WEIGHTS)
    assert models.GPT2.from_pretrained(tmp_path, note=None, embd_pdrop=0.0).dropout.keep_prob == 1
    with pytest.raises(TypeError, match="no option 'dropout'"):
        models.GPT2.from_pretrained(tmp_path, dropout=0.0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(encoding, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT2_OPTIONS, indent=2), encoding, newline="\r\n")
    assert models.GPT2Config.from_pretrained(tmp_path).vocab_size == 23


@pytest.mark.parametrize(("file", "message"), [("config.json", "not JSON"), ("model.safetensors", "damaged")])
def test_a_file_that_was_cut_short_is_named(file, message, tmp_path):
    path = publish(tmp_path, GPT2_OPTIONS, WEIGHTS) / file
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=message):
        models.GPT2.from_pretrained(tmp_path)
