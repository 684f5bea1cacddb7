"""A snapshot of the public names. `python -m tests.test_public_api` adds new ones, and never removes one."""

import importlib
import textwrap
from pathlib import Path

import pytest

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def recorded():
    """A module's name, and then its names, make a paragraph."""
    paragraphs = [paragraph.split() for paragraph in SNAPSHOT.read_text().split("\n\n")]
    return {module: set(names) for module, *names in paragraphs}


def exported(module):
    loaded = importlib.import_module(module)
    return {name for name in loaded.__all__ if hasattr(loaded, name)}


@pytest.mark.parametrize("module", recorded())
def test_no_public_name_comes_or_goes_unnoticed(module):
    assert recorded()[module] - exported(module) == set(), "programs rely on these"
    assert exported(module) - recorded()[module] == set(), "if meant, run: python -m tests.test_public_api"


if __name__ == "__main__":
    paragraphs = [
        module
        + "\n"
        + textwrap.indent(textwrap.fill(" ".join(sorted(names | exported(module))), 100), "    ")
        for module, names in recorded().items()
    ]
    SNAPSHOT.write_text("\n\n".join(paragraphs) + "\n")
