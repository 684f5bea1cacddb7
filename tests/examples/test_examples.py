import gzip

import numpy as np
import pytest

import graphcell as gc
from examples import digits, fashion_mnist
from tests.dataset.samples import idx

LABELS = np.arange(70, dtype=np.uint8) % 10
# Each class is one bright row.
IMAGES = np.broadcast_to((np.arange(28) == 2 * LABELS[:, None] + 4)[..., None], (70, 28, 28)) * np.uint8(255)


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


def test_a_damaged_file_is_named_with_the_cause(folder):
    (folder / "train-images-idx3-ubyte").write_bytes(idx(IMAGES)[:-1])
    with pytest.raises(SystemExit, match="train-images-idx3-ubyte is truncated"):
        fashion_mnist.main([str(folder)])


def test_a_missing_file_says_where_to_get_it(tmp_path):
    with pytest.raises(SystemExit, match="no train-images-idx3-ubyte .*dataset-fashion-mnist"):
        fashion_mnist.main([str(tmp_path)])
