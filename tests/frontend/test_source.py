"""Source is found wherever the code came from, and is used only if it is the code that Python would run."""

import importlib.util
import subprocess
import sys
import textwrap
import types

import pytest

import graphcell as gc
from graphcell import ms_function
from tests.frontend.oracle import f32

PROGRAM = """
import graphcell as gc
class Net(gc.nn.Cell):
    def construct(self, x):
        return x * 3 if x > 0 else x
gc.set_context(strict=True)
report = gc.explain(Net(), gc.Tensor(2.0))
print("result", report.result, report.segments)
"""


def load(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_python_dash_c():
    assert run_python("-c", PROGRAM, "argument") == "result 6.0 1\n"


def test_notebook_cells_even_when_they_are_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    driver = f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in ({PROGRAM!r}, {PROGRAM.replace("* 3", "* 4")!r}):
            shell.run_cell(cell, store_history=True).raise_error()
    """
    assert run_python("-c", textwrap.dedent(driver)) == "result 6.0 1\nresult 8.0 1\n"


def test_lambdas_on_one_line_and_inside_each_other():
    up, down, make = (lambda v: v + 4), (lambda v: v - 4), (lambda k: lambda v: v * k)
    assert [ms_function(f, strict=True)(f32(10)) for f in (down, up, make(2))] == [6, 14, 20]


def test_a_function_whose_asserts_pytest_rewrote():
    class Outer:
        class Inner(gc.nn.Cell):
            def construct(self, x):
                assert x.shape == () and len([x for _ in range(2)]) == 2, "a scalar"
                for _ in range(2):
                    assert x > -1
                return x + 1

    assert ms_function(Outer.Inner(), strict=True)(f32(1)) == 2


def test_exec_runs_eagerly_with_a_warning():
    scope = {}
    exec("def f(x):\n    return x * 2", scope)
    with pytest.warns(UserWarning, match="source of `f` cannot be found.*eagerly"):
        report = gc.explain(scope["f"], f32(2))
    assert (report.result, report.segments, len(report.fallbacks)) == (4, 0, 1)


@pytest.mark.parametrize("edit", ["x * 7.0", "x / 3.0", "y * 3.0", "x * 3.0 + 1", "x * (", "-x* 3.0"])
def test_a_file_that_was_edited_after_import_is_not_believed(tmp_path, edit):
    module = load(tmp_path / "edited.py", "def scale(x, y):\n    return x * 3.0\n")
    (tmp_path / "edited.py").write_text(f"def scale(x, y):\n    return {edit}\n")
    with pytest.warns(UserWarning, match="has changed"):
        assert ms_function(module.scale)(f32(2), f32(5)) == 6


def test_what_was_decorated_before_the_edit_still_compiles(tmp_path):
    text = "import graphcell\n@graphcell.jit(strict=True)\ndef scale(x):\n    return x * {}\n"
    module = load(tmp_path / "decorated.py", text.format(3))
    assert load(tmp_path / "decorated.py", "\n" + text.format(50)).scale(f32(2)) == 100
    assert module.scale(f32(2)) == 6


@pytest.mark.parametrize(
    ("prefix", "newline", "encoding"),
    [("", "\r\n", "utf-8"), ("", "\n", "utf-8-sig"), ("# coding: latin-1\n", "\n", "latin-1")],
)
def test_line_ends_tabs_and_encodings(tmp_path, prefix, newline, encoding):
    text = prefix + "def f(größe):\n\tä = größe + 1\n\treturn ä * 2\n".replace("\n", newline)
    assert ms_function(load(tmp_path / "odd.py", text, encoding).f, strict=True)(f32(1)) == 4


def test_an_attribute_that_a_module_loads_on_first_use():
    module = types.ModuleType("lazy")
    module.__getattr__ = lambda name: vars(module).setdefault(name, 3)
    assert gc.jit(lambda x: x * module.gain, strict=True)(gc.Tensor(2)).item() == 6
