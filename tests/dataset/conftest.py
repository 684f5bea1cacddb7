import pytest

from graphcell.dataset import config
from graphcell.tensor import random


@pytest.fixture(autouse=True)
def no_seed(monkeypatch):
    monkeypatch.setattr(config, "_seed", None)
    monkeypatch.setattr(random, "_seed", None)
