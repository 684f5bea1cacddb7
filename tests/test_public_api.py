"""A snapshot of the public names, members and arguments.

`python -m tests.test_public_api` records what is new, and refuses a change that would break a program.
"""

import ast
import importlib
import sys
import textwrap
from pathlib import Path

import pytest

from docs.reference import generate

SNAPSHOT = Path(__file__).with_name("public_api.txt")
DIVIDER = "\n# Members and arguments\n\n"
HOW_TO_RECORD = "if meant, run: python -m tests.test_public_api"


def recorded_names():
    """A module's name, and then its names, make a paragraph."""
    paragraphs = SNAPSHOT.read_text(encoding="utf-8").partition(DIVIDER)[0].split("\n\n")
    return {module: set(names) for module, *names in map(str.split, paragraphs)}


def recorded_signatures():
    lines = SNAPSHOT.read_text(encoding="utf-8").partition(DIVIDER)[2].splitlines()
    return {name: bracket + rest for name, bracket, rest in (line.partition("(") for line in lines)}


def exported(module):
    loaded = importlib.import_module(module)
    return {name for name in loaded.__all__ if hasattr(loaded, name)}


def parameters(signature):
    """The default of each parameter, or None, as (positional, keyword-only, the stars that it has)."""
    given = ast.parse(f"def f{signature}: pass").body[0].args
    names = [each.arg for each in given.posonlyargs + given.args]
    defaults = [None] * (len(names) - len(given.defaults)) + given.defaults
    positional = zip(names, defaults)
    keywords = zip([each.arg for each in given.kwonlyargs], given.kw_defaults)
    texts = [{name: node and ast.unparse(node) for name, node in part} for part in (positional, keywords)]
    return *texts, {star for star, found in (("*", given.vararg), ("**", given.kwarg)) if found}


def still_works(old, new):
    """Whether each call that the old signature takes means the same under the new one."""
    if new is None or old == new or not (old and new):
        return old == new
    (old_positional, old_keywords, old_stars), (positional, keywords, stars) = map(parameters, (old, new))
    before, after = old_positional | old_keywords, positional | keywords
    kept = list(positional) if "*" in old_stars else list(positional)[: len(old_positional)]
    return (
        kept == list(old_positional)
        and old_stars <= stars
        and all(name in after and default in (None, after[name]) for name, default in before.items())
        and all(default is not None for name, default in after.items() if name not in before)
    )


def broken(signatures):
    return [
        name + old
        for name, old in recorded_signatures().items()
        if not still_works(old, signatures.get(name))
    ]


@pytest.mark.parametrize("module", recorded_names())
def test_no_public_name_comes_or_goes_unnoticed(module):
    assert recorded_names()[module] - exported(module) == set(), "programs rely on these"
    assert exported(module) - recorded_names()[module] == set(), HOW_TO_RECORD


def test_no_member_or_argument_changes_unnoticed():
    signatures = generate.signatures()
    assert broken(signatures) == [], "programs rely on these"
    assert signatures.items() - recorded_signatures().items() == set(), HOW_TO_RECORD


@pytest.mark.parametrize(
    ("old", "new", "works"),
    [
        ("(x, axis=0)", "(x, axis=0, dtype=None, *, out=None)", True),
        ("(x, *, axis=0)", "(x=None, axis=0)", True),
        ("(x, axis=0)", "(x, dim=0)", False),
        ("(x, axis=0)", "(x, axis=1)", False),
        ("(x, axis=0)", "(x, *, axis=0)", False),
        ("(x, axis=0)", "(x, dtype=None, axis=0)", False),
        ("(x)", "(x, axis)", False),
        ("(*sizes)", "(dtype=None, *sizes)", False),
        ("(**options)", "()", False),
        ("", "()", False),
        ("()", None, False),
    ],
)
def test_only_optional_arguments_may_be_added(old, new, works):
    assert still_works(old, new) == works


def record(keeps_promises):
    signatures, paragraphs = generate.signatures(), []
    if keeps_promises and broken(signatures):
        sys.exit("Programs rely on these:\n" + "\n".join(broken(signatures)))
    for module, names in recorded_names().items():
        listed = " ".join(sorted(exported(module) | (names if keeps_promises else set())))
        paragraphs.append(f"{module}\n{textwrap.indent(textwrap.fill(listed, 100), '    ')}\n")
    lines = [f"{name}{signatures[name]}\n" for name in sorted(signatures)]
    SNAPSHOT.write_text("\n".join(paragraphs) + DIVIDER + "".join(lines), encoding="utf-8")


if __name__ == "__main__":
    # `--unreleased` also records removals and changes, which only what has not been released may have.
    record(keeps_promises="--unreleased" not in sys.argv)
