"""Data: files, arrays or generators go in, and shuffled, transformed batches of Tensors come out.

A `Dataset` wraps a chain of `stages`. Each pass is a function of a seed and an epoch, so any process can
repeat it, take a share of it, or start it in the middle.
"""

from graphcell.dataset import config, transforms, vision
from graphcell.dataset.cifar import Cifar10Dataset
from graphcell.dataset.downloads import DatasetError
from graphcell.dataset.image_folder import ImageFolderDataset
from graphcell.dataset.mnist import FashionMnistDataset, MnistDataset
from graphcell.dataset.pipeline import Dataset, zip
from graphcell.dataset.python_sources import GeneratorDataset, NumpySlicesDataset
from graphcell.dataset.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)

__all__ = [
    "Cifar10Dataset", "Dataset", "DatasetError", "DistributedSampler", "FashionMnistDataset",
    "GeneratorDataset", "ImageFolderDataset", "MnistDataset", "NumpySlicesDataset", "RandomSampler",
    "Sampler", "SequentialSampler", "SubsetRandomSampler", "SubsetSampler", "WeightedRandomSampler",
    "config", "transforms", "vision", "zip",
]  # fmt: skip
