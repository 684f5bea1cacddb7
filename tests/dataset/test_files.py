import os
import pickle

import numpy as np
import pytest

from graphcell import dataset as ds
from graphcell.dataset import cifar, vision
from tests.dataset.samples import (
    CIFAR,
    DIGITS,
    LABELS,
    PHOTOS,
    PLANES,
    columns,
    encoded,
    gzipped,
    idx,
    python2_batch,
    tarred,
    write,
    zipped,
)

IMAGE_FILE, LABEL_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
MNIST = {IMAGE_FILE: idx(DIGITS), LABEL_FILE: idx(LABELS)}
MNIST_LAYOUTS = {
    "plain": MNIST,
    "gzipped": {f"{name}.gz": gzipped(data) for name, data in MNIST.items()},
    "unpacked but not renamed": {f"{name}.gz": data for name, data in MNIST.items()},
    "renamed but not unpacked": {name: gzipped(data) for name, data in MNIST.items()},
    "both": MNIST | {f"{IMAGE_FILE}.gz": gzipped(idx(DIGITS))},
    "dotted": {name.replace("-idx", ".idx"): data for name, data in MNIST.items()},
    "torchvision": {f"MNIST/raw/{name}": data for name, data in MNIST.items()},
    "a folder each": {f"{name}/{name}": data for name, data in MNIST.items()},
    "zip": {"archive.zip": zipped(MNIST | {f"{name}/{name}": data for name, data in MNIST.items()})},
    "tar of gz": {"mnist.tar": tarred({f"{n}.gz": gzipped(d) for n, d in MNIST.items()}), "other.zip": b""},
}


@pytest.mark.parametrize("layout", MNIST_LAYOUTS)
def test_mnist_is_read_as_people_download_it(layout, tmp_path):
    dataset = ds.MnistDataset(write(tmp_path, MNIST_LAYOUTS[layout]), shuffle=False)
    assert columns(dataset) == [DIGITS[..., None].tolist(), LABELS.tolist()]
    assert dataset.output_types() == [np.uint8, np.uint32] and dataset.get_col_names() == ["image", "label"]


def test_usage_picks_the_part_and_none_reads_both(tmp_path):
    write(
        tmp_path,
        MNIST | {"t10k-images-idx3-ubyte": idx(DIGITS[:2]), "t10k-labels-idx1-ubyte": idx(LABELS[:2])},
    )
    assert [len(ds.FashionMnistDataset(str(tmp_path), usage)) for usage in ("train", "test", None)] == [
        5,
        2,
        7,
    ]
    write(tmp_path, {f"data_batch_{number}.bin": CIFAR for number in range(1, 6)} | {"test_batch.bin": CIFAR})
    assert [len(ds.Cifar10Dataset(tmp_path, usage)) for usage in ("train", "test", None)] == [25, 5, 30]


TARBALL = gzipped(tarred({"cifar-10-batches-bin/test_batch.bin": CIFAR}))
BATCH = {"batch_label": "test", "labels": LABELS.tolist(), "data": PLANES, "filenames": ["a.png"] * 5}
CIFAR_LAYOUTS = {
    "plain": {"test_batch.bin": CIFAR},
    "unpacked": {"cifar-10-batches-bin/test_batch.bin": CIFAR},
    "tarball": {"cifar-10-binary.tar.gz": TARBALL},
    "Python 2": {"cifar-10-python.tar.gz": gzipped(tarred({"py/test_batch": python2_batch(LABELS, PLANES)}))},
    **{f"protocol {number}": {"test_batch": pickle.dumps(BATCH, number)} for number in (2, 4, 5)},
}


@pytest.mark.parametrize("layout", CIFAR_LAYOUTS)
def test_cifar_is_read_as_people_download_it(layout, tmp_path):
    dataset = ds.Cifar10Dataset(write(tmp_path, CIFAR_LAYOUTS[layout]), "test", shuffle=False)
    assert columns(dataset) == [PHOTOS.tolist(), LABELS.tolist()]


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_the_sample_of_python_2_is_a_real_pickle():
    assert np.array_equal(pickle.loads(python2_batch(LABELS, PLANES), encoding="bytes")[b"data"], PLANES)


def test_an_archive_can_be_named_itself_and_missing_batches_are_reported(tmp_path, caplog):
    assert len(ds.Cifar10Dataset(write(tmp_path, {"x.tgz": TARBALL}) / "x.tgz")) == 5
    assert "lacks data_batch_1" in caplog.text


def test_a_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ds.DatasetError, match="test_batch is not a batch of CIFAR-10"):
        ds.Cifar10Dataset(write(tmp_path, {"test_batch": pickle.dumps(MakesFolder())}))
    assert not (tmp_path / "made").exists()


DAMAGE = {
    "is truncated: it has 0 bytes": (IMAGE_FILE, b""),
    "its header alone needs 16": (IMAGE_FILE, idx(DIGITS)[:9]),
    "is truncated: .* needs 3920": (IMAGE_FILE, idx(DIGITS)[:-1]),
    "claims 4,294,967,295 rows": (LABEL_FILE, idx(LABELS)[:4] + b"\xff" * 4),
    "extra bytes": (IMAGE_FILE, idx(DIGITS) + b"\n"),
    "truncated or damaged .Compressed": (IMAGE_FILE, gzipped(idx(DIGITS))[:-4]),
    "starts with b'<!DOCTYPE": (IMAGE_FILE, b"<!DOCTYPE html>"),
    "not a 3-D IDX file": (IMAGE_FILE, idx(LABELS)),
    "28x28": (IMAGE_FILE, idx(DIGITS[:, :8])),
    "has 4 labels": (LABEL_FILE, idx(LABELS[1:])),
    "the label 10": (LABEL_FILE, idx(LABELS + 1)),
    "not records of 3073": ("test_batch.bin", CIFAR[:-1]),
    "the label 60": ("test_batch.bin", b"<" + CIFAR[1:]),
    "more than 20,000 bytes": ("test_batch.bin.gz", gzipped(CIFAR * 2)),
    "is truncated, or is not a batch": ("test_batch", python2_batch(LABELS, PLANES)[:-99]),
    "is not a batch of CIFAR-10, with": (
        "test_batch",
        pickle.dumps(BATCH | {"data": np.asfortranarray(PLANES)}),
    ),
    "is truncated or damaged": ("cifar-10-binary.tar.gz", TARBALL[:-999]),
    "CRC check failed": ("cifar-10-binary.tar.gz", TARBALL[:-8] + bytes(8)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_named_with_the_cause(message, tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "MAX_FILE_BYTES", 20_000)
    name, contents = DAMAGE[message]
    with pytest.raises(ds.DatasetError, match=f"{name}.*{message}"):
        (ds.MnistDataset if name in MNIST else ds.Cifar10Dataset)(write(tmp_path, MNIST | {name: contents}))


def test_missing_and_ambiguous_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        ds.MnistDataset(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=f"no {LABEL_FILE}"):
        ds.MnistDataset(write(tmp_path / "half", {IMAGE_FILE: idx(DIGITS)}))
    write(tmp_path / "two", {f"{kind}/raw/{name}": MNIST[name] for kind in ("a", "b") for name in MNIST})
    with pytest.raises(ds.DatasetError, match="Both .*a/raw.* and .*b/raw"):
        ds.MnistDataset(tmp_path / "two")


@pytest.fixture
def pets(tmp_path):
    images = {"dog/é 1.PNG": encoded(PHOTOS[0]), "cat/more/a.bmp": encoded(PHOTOS[1], "BMP")}
    litter = ["cat/.DS_Store", "cat/._a.jpg", "cat/Thumbs.db", ".ipynb_checkpoints/a.png", "README.txt"]
    return write(tmp_path, images | dict.fromkeys(litter, b"litter"))


def test_image_folders_are_labelled_in_sorted_order_without_their_litter(pets):
    expected = [PHOTOS[[1, 0]].tolist(), [0, 1]]
    files = ds.ImageFolderDataset(pets, shuffle=False)
    assert columns(files.map(vision.Decode(), num_parallel_workers=2).batch(2)) == [
        [part] for part in expected
    ]
    assert columns(ds.ImageFolderDataset(pets, shuffle=False, decode=True)) == expected
    assert files.output_types() == [np.uint8, np.int32] and files.get_class_indexing() == {"cat": 0, "dog": 1}
    assert columns(ds.ImageFolderDataset(pets, class_indexing={"dog": 7}))[1] == [7]
    assert columns(ds.ImageFolderDataset(pets, extensions=[".BMP"]))[1] == [0]
    with pytest.raises(ds.DatasetError, match="a folder for each class"):
        ds.ImageFolderDataset(pets / "dog")


@pytest.mark.parametrize("contents", [b"", b"<html>", encoded(PHOTOS[0], "JPEG")[:-200]], ids=len)
def test_a_damaged_image_is_named_wherever_it_is_decoded(pets, contents):
    write(pets, {"dog/bad.jpg": contents})
    later = ds.ImageFolderDataset(pets).shuffle(2).map(vision.RandomCropDecodeResize(4)).batch(3)
    for dataset in ds.ImageFolderDataset(pets, decode=True), later:
        with pytest.raises(ValueError) as caught:
            columns(dataset)
        assert "bad.jpg" in str(caught.value)
