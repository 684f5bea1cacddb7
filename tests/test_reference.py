from docs.reference import generate


def test_the_reference_is_what_the_docstrings_give():
    stored = {path.name: path.read_text(encoding="utf-8") for path in generate.FOLDER.glob("*.md")}
    fresh = generate.pages()
    stale = sorted(name for name in {*stored, *fresh} if stored.get(name) != fresh.get(name))
    assert not stale, "Run: python docs/reference/generate.py"


def test_every_public_class_and_function_has_a_docstring():
    assert generate.undocumented() == []
