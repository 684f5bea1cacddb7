import errno
import functools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphcell
from graphcell.backend import disk_cache, executable
from graphcell.backend.cpu import codegen, compilation, loading
from graphcell.backend.executable import CheckFailed
from graphcell.backend.fingerprints import fingerprint
from graphcell.backend.recent import Recent
from graphcell.ir.origin import Origin
from graphcell.ir.primitive import PRIMITIVES, Primitive, at
from graphcell.ir.primitives import effects, sources
from tests.backend.oracle import compiled, graph_of, sample


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache on disk, and none in memory."""
    monkeypatch.setenv("GRAPHCELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHCELL_CACHE_SIZE", raising=False)
    monkeypatch.setattr(disk_cache, "_source_digest", functools.cache(lambda: "tests"))
    monkeypatch.setattr(executable, "_compiled", Recent(0))
    monkeypatch.setattr(loading, "_loaded", Recent(0))
    return disk_cache.location()


def checked_and_logged(file, heard):
    def function(x):
        with at(Origin(file, 1)):
            effects.check(x > -9, error=ValueError, message=f"low in {file}")
        with at(Origin(file, 2)):
            y = x * sources.literal(np.array([1, 2, 3], np.float32))
        effects.log(y, emit=heard.append)
        effects.check(y < 9, error=ValueError, message=f"high in {file}")
        return y

    return function


def test_a_stored_program_takes_its_effects_and_lines_from_the_new_graph(monkeypatch):
    x, first, second = np.ones(3, np.float32), [], []
    lines = [kernel.origin.line for kernel in compiled(checked_and_logged("a.py", first), x).kernels]
    monkeypatch.setattr(compilation, "compile_image", None)
    again = compiled(checked_and_logged("b.py", second), x)
    assert again.run(x)[0].tolist() == [1, 2, 3] == second[0].tolist() and not first
    assert [kernel.origin.line for kernel in again.kernels] == lines
    assert again.kernels[0].origin.file == "b.py"
    for factor, message in ((-10, "low in b.py"), (4, "high in b.py")):
        with pytest.raises(CheckFailed, match=message):
            again.run(x * factor)


def test_another_graph_finds_a_stored_kernel(monkeypatch):
    x = sample((5,))
    compiled(lambda x: x * 3, x)
    monkeypatch.setattr(codegen, "emit_kernel", None)
    np.testing.assert_array_equal(compiled(lambda unused, x: x * 3, x, x).run(x, x)[0], x * 3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-9]),
        lambda path, other: path.write_bytes(path.read_bytes().replace(b"ELF", b"elf")),
        lambda path, other: path.write_bytes(other),
        lambda path, other: (path.unlink(), os.mkfifo(path, 0o600)),
        lambda path, other: (path.unlink(), path.mkdir()),
    ],
    ids=["empty", "cut", "changed", "of another key", "pipe", "folder"],
)
def test_a_damaged_entry_costs_a_recompile(folder, damage):
    disk_cache.store("other", 1)
    other, x = next(folder.iterdir()).read_bytes(), sample((5,))
    compiled(lambda x: x * 3, x)
    for path in list(folder.iterdir()):
        damage(path, other)
    np.testing.assert_array_equal(compiled(lambda x: x * 3, x).run(x)[0], x * 3)


def test_a_folder_that_cannot_be_written_costs_a_recompile(folder, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    x = sample((5,))
    monkeypatch.setattr(os, "replace", full)
    np.testing.assert_array_equal(compiled(lambda x: x * 3, x).run(x)[0], x * 3)
    assert not list(folder.iterdir())
    monkeypatch.setenv("GRAPHCELL_CACHE_DIR", __file__)
    np.testing.assert_array_equal(compiled(lambda x: x * 3, x).run(x)[0], x * 3)


def test_nothing_that_others_can_write_is_loaded(folder, monkeypatch):
    disk_cache.store("key", 1)
    (entry,) = folder.iterdir()
    for path, private in ((folder, 0o700), (entry, 0o600)):
        assert path.stat().st_mode & 0o777 == private
        path.chmod(private | 0o020)
        assert disk_cache.load("key") is None
        path.chmod(private)
    assert disk_cache.load("key") == 1
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert disk_cache.load("key") is None and "other users" in disk_cache.describe()


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setenv("GRAPHCELL_CACHE_SIZE", "1")
    disk_cache.store("used", 1)
    (folder / "notes.txt").write_text("not ours")
    for number in range(60):
        disk_cache.store(str(number), bytes(50_000))
        assert disk_cache.load("used") == 1
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert disk_cache.load("59") is not None
    assert (folder / "notes.txt").exists()
    monkeypatch.setenv("GRAPHCELL_CACHE_SIZE", "0")
    assert disk_cache.load("used") is None
    monkeypatch.setenv("GRAPHCELL_CACHE_SIZE", "1G")
    with pytest.raises(ValueError, match="GRAPHCELL_CACHE_SIZE"):
        disk_cache.load("used")


def test_a_reader_sees_one_whole_entry_while_others_write():
    def churn(number):
        for _ in range(40):
            disk_cache.store("key", bytes([number]) * 100_000)
            assert len(set(disk_cache.load("key"))) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))


def test_a_primitive_from_outside_is_never_taken_from_a_cache():
    x = sample((5,))
    for factor in (2, 3):
        scale = Primitive("scale", lambda x: x, scalar=lambda m, x, factor=factor: x * factor)
        del PRIMITIVES["scale"]
        np.testing.assert_array_equal(compiled(scale, x).run(x)[0], x * factor)


def test_fingerprints_tell_apart_what_prints_alike():
    x, table = np.ones(2000, np.float32), np.zeros(2000, np.float32)
    functions = [lambda x, k=k: x + k for k in (np.nan, -np.nan, 0.0, -0.0)]
    functions += [lambda x, k=k: x + sources.literal(table + (np.arange(2000) == k)) for k in (999, 1000)]
    assert len({fingerprint(graph_of(function, x)) for function in functions}) == len(functions)


_RUN = """
import numpy as np, graphcell as gc
import sys
from graphcell.backend.cpu import objects
calls, module = [], objects._Module
objects._Module = lambda *arguments: calls.append(1) or module(*arguments)
x = gc.Tensor(np.ones((300, 300), np.float32))
print(float(gc.jit(lambda x: x @ x + 1)(x)[0, 0]), bool(calls) or "graphcell.backend.lowering" in sys.modules)
"""


def test_a_later_process_compiles_nothing_until_the_compiler_or_the_target_changes(tmp_path):
    shutil.copytree(Path(graphcell.__file__).parent, tmp_path / "graphcell")
    (tmp_path / "run.py").write_text(_RUN)

    def run(threads):
        settings = os.environ | {"GRAPHCELL_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "run.py"], cwd=tmp_path, env=settings, text=True)

    time.sleep(1)  # newer source may not be what was imported
    assert [run("2"), run("2"), run("3")] == ["301.0 True\n", "301.0 False\n", "301.0 True\n"]
    with open(tmp_path / "graphcell/backend/arena.py", "a") as source:
        source.write("# changed\n")
    time.sleep(1)
    assert run("2") == "301.0 True\n"
