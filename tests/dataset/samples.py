"""Small data files, and a way to read a whole dataset."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image

RNG = np.random.default_rng(0)
LABELS = np.uint8([3, 0, 9, 4, 1])
DIGITS, PHOTOS = RNG.integers(0, 256, (5, 28, 28), np.uint8), RNG.integers(0, 256, (5, 32, 32, 3), np.uint8)
PLANES = PHOTOS.transpose(0, 3, 1, 2).reshape(5, -1)
CIFAR = np.column_stack([LABELS, PLANES]).tobytes()


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def python2_batch(labels, planes):
    """As Python 2 pickles a dict of an array and a list, which is how CIFAR's Python version was written."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\nq\x02cnumpy\nndarray\nq\x03K\x00\x85U\x01b\x87Rq\x04(K\x01"
        + struct.pack("<cHcH", b"M", len(planes), b"M", 3072)
        + b"\x86cnumpy\ndtype\nq\x05U\x02u1K\x00K\x01\x87Rq\x06(K\x03U\x01|NNN"
        + b"J\xff\xff\xff\xffJ\xff\xff\xff\xff"
        + struct.pack("<6sI", b"K\x00tb\x89T", planes.size)
        + planes.tobytes()
    )
    listed = b"".join(b"K" + bytes([label]) for label in labels)
    return b"\x80\x02}q\x01(U\x04data" + array + b"tbU\x06labelsq\x07]q\x08(" + listed + b"eu."


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def gzipped(data):
    return gzip.compress(data, mtime=0)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def encoded(image, format="PNG"):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format)
    return buffer.getvalue()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def columns(dataset):
    """One pass, as a list of rows for each column."""
    rows = dataset.create_tuple_iterator(output_numpy=True)
    return [[value.tolist() for value in column] for column in zip(*rows)]
