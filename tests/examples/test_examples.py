import gzip
import struct

import numpy as np
import pytest

import graphcell as gc
from examples import digits, fashion_mnist

LABELS = np.arange(70, dtype=np.uint8) % 10
# Each class is one bright row.
IMAGES = np.broadcast_to((np.arange(28) == 2 * LABELS[:, None] + 4)[..., None], (70, 28, 28)) * np.uint8(255)
IMAGE_FILE, LABEL_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture(autouse=True)
def restored_context():
    yield
    gc.set_context(strict=False)


@pytest.fixture
def folder(tmp_path):
    for split in "train", "t10k":
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(IMAGES))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    return tmp_path


def test_the_demo_reads_held_out_digits():
    assert digits.main() >= 0.97


def test_lenet_learns_from_a_folder_that_the_user_names(folder):
    assert fashion_mnist.main([str(folder), "--epochs", "40"]) == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "name", [IMAGE_FILE, f"{IMAGE_FILE}.gz", "train-images.idx3-ubyte", f"raw/{IMAGE_FILE}"]
)
def test_a_file_is_read_by_its_contents_under_any_usual_name(folder, name, pack):
    (folder / IMAGE_FILE).unlink()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(pack(idx(IMAGES)))
    images, labels = fashion_mnist.load(folder, "train")
    assert np.array_equal(images[:, 0], IMAGES) and np.array_equal(labels, LABELS)


DAMAGE = {
    "is truncated: it has 0 bytes": (IMAGE_FILE, b""),
    "its header alone needs 16": (IMAGE_FILE, idx(IMAGES)[:9]),
    "is truncated: .* needs 54896": (IMAGE_FILE, idx(IMAGES)[:-1]),
    "is truncated: it has 16 bytes": (IMAGE_FILE, idx(IMAGES)[:4] + b"\xff" * 12),
    "extra bytes": (IMAGE_FILE, idx(IMAGES) + b"\n"),
    "truncated or damaged gzip": (IMAGE_FILE, gzip.compress(idx(IMAGES))[:-20]),
    "starts with b'<!DOCTYPE": (IMAGE_FILE, b"<!DOCTYPE html>"),
    "not a 3-D IDX file": (IMAGE_FILE, idx(LABELS)),
    "28x28": (IMAGE_FILE, idx(IMAGES[:, :8])),
    "has 69 labels": (LABEL_FILE, idx(LABELS[1:])),
    "the label 10": (LABEL_FILE, idx(LABELS + 1)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_named_with_the_cause(folder, message):
    name, contents = DAMAGE[message]
    (folder / name).write_bytes(contents)
    with pytest.raises(SystemExit, match=f"{name}.*{message}"):
        fashion_mnist.main([str(folder)])


def test_a_missing_file_says_where_to_get_it(tmp_path):
    with pytest.raises(SystemExit, match=f"no {IMAGE_FILE} .*dataset-fashion-mnist"):
        fashion_mnist.main([str(tmp_path / "absent")])
