"""Starting a job, and every way in which one ends."""

import copy
import os
import pickle
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn
from graphcell.parallel import current_job, launch, set_algo_parameters
from graphcell.parallel.processes import _mpiexec
from tests.parallel.networks import CNN, floats, integers, training_step

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
SCALE = 3.0


def test_local_definitions_and_settings_reach_the_ranks_and_compile_there(capsys, monkeypatch):
    @gc.ms_function(strict=True)
    def shifted(x):
        return x + 1

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.dense, self.square = nn.Dense(4, 2), lambda x: x * x

        def construct(self, x):
            assert x.shape == (3, 4)
            return shifted(self.square(self.dense(x))) * SCALE

    def draws():
        return float(gc.ops.StandardNormal()((1,))), np.random.rand(), random.random(), gc.get_seed()

    def work(x):
        class Inner:
            folder = Path(".")  # a global that only a class body reads

        print(f"rank {current_job().rank} says é")
        print("and complains", file=sys.stderr)
        child = [sys.executable, "-c", "import graphcell as gc; assert gc.parallel.current_job().size == 1"]
        if current_job().rank == 0:
            subprocess.run(child, check=True)
        settings = context.get_context("max_call_depth"), context.get_auto_parallel_context("gradients_mean")
        nested = launch(lambda: job.rank, 2)
        set_algo_parameters(tensor_slice_align_size=8)
        assert gc.parallel.get_algo_parameters("tensor_slice_align_size") == 8
        threads = int(os.environ["GRAPHCELL_NUM_THREADS"])
        return net, gc.ms_function(net, strict=True)(x), draws(), settings, nested, threads

    gc.set_seed(5)
    net, x, construct, job = Net(), floats(3, 4), Net.construct, current_job()
    monkeypatch.delenv("GRAPHCELL_NUM_THREADS", raising=False)
    monkeypatch.setattr(context._settings, "max_call_depth", 77)
    context.set_auto_parallel_context(gradients_mean=True)
    results, expected = launch(work, 2, (x,)), draws()
    for twin, y, drawn, settings, nested, threads in results:
        assert type(twin) is Net and twin is not net and Net.construct is construct
        np.testing.assert_allclose(y.asnumpy(), net(x).asnumpy(), rtol=1e-6)
        assert (drawn, settings, nested) == (expected, (77, True), [0, 1])
        assert 1 <= threads <= max(os.cpu_count() // 2, 1)
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()) == ["rank 0 says é", "rank 1 says é"] and err == "and complains\n" * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda step: pickle.loads(pickle.dumps(step))])
def test_a_copy_of_a_training_step_trains_alone_and_alike(duplicate):
    step, inputs = training_step(CNN()), (floats(4, 2, 8, 8), integers(4, below=8))
    step(*inputs)
    twin, losses = duplicate(step), []
    for each in (step, twin):
        gc.set_seed(0)
        losses.append([float(each(*inputs)) for _ in range(2)])
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((None, 2), TypeError, "a function"),
        ((print, 2.0), TypeError, "an int"),
        ((print, 0), ValueError, "from 1"),
        ((print, 2, "ab"), TypeError, "tuple"),
        ((print, 2, (threading.Lock(),)), TypeError, "Make this object inside"),
    ],
)
def test_a_bad_launch_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        launch(*arguments)


def test_a_process_alone_never_imports_mpi():
    code = "import sys, graphcell as gc; print(gc.parallel.launch(lambda: 7, 1), 'mpi4py' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[7] False\n"


# ---------------------------------------------------------------- endings


class Traces:
    """Finds what a job leaves behind. Its processes are those with a mark in their environment."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.temporary = folder, folder / "temporary"
        self.temporary.mkdir()
        monkeypatch.setenv("TMPDIR", str(self.temporary))
        monkeypatch.setattr("tempfile.tempdir", None)
        self._mark = f"TMPDIR={self.temporary}\0".encode()

    def processes(self):
        return [
            int(path.name) for path in Path("/proc").glob("[0-9]*") if self._mark in read(path / "environ")
        ]

    def require_clean_end(self):
        assert holds_within(10, lambda: not self.processes())
        mapped = b"".join(map(read, self.folder.glob("*.maps"))).decode()
        assert "libmpi" in mapped
        assert [
            word for word in mapped.split() if word.startswith("/dev/shm/") and os.path.exists(word)
        ] == []
        assert list(self.temporary.glob("graphcell*")) == []


def read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def holds_within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


@pytest.fixture
def traces(tmp_path, monkeypatch):
    found = Traces(tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    yield found
    for pid in found.processes():
        os.kill(pid, signal.SIGKILL)


def script(ending, last_line="gc.parallel.launch(work, 2)"):
    """It has no `__main__` guard. Rank 0 waits in a compiled all-reduce, and rank 1 runs `ending`."""
    return textwrap.dedent(f"""\
        import os, pathlib, signal, subprocess, sys, time
        import graphcell as gc

        class Trouble(Exception):
            pass

        def work():
            rank = gc.parallel.current_job().rank
            total = gc.ms_function(lambda x: gc.ops.AllReduce()(x), strict=True)
            pathlib.Path(f"{{rank}}.maps").write_text(pathlib.Path("/proc/self/maps").read_text())
            print(f"sum {{total(gc.Tensor(rank + 1))}}")
            gc.parallel.current_job().barrier()
            if rank == 1:
                pathlib.Path("ending").touch()
                {ending}
            total(gc.Tensor(0))

        {last_line}
        """)


def start(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, traces):
    assert holds_within(120, lambda: Path("ending").exists() or process.poll() is not None)
    output, _ = process.communicate(timeout=10)
    traces.require_clean_end()
    assert process.returncode != 0
    return output


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (
            "raise Trouble('oh')",
            ["Trouble: oh\nRank 1 raised this", "line 15, in work", "raise Trouble('oh')"],
        ),
        ("os.kill(os.getpid(), signal.SIGKILL)", ["RuntimeError: Rank 1 of 2 was killed by SIGKILL"]),
        ("return", ["rank 0 is at all_reduce(int", "rank 1 has finished", "total(gc.Tensor(0))"]),
    ],
)
def test_a_rank_that_fails_ends_the_job_and_the_caller_learns_why(traces, ending, expected):
    output = finish(start(sys.executable, "-c", script(ending)), traces)
    assert output.count("sum 3") == 2 and [part for part in expected if part not in output] == [], output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_launcher(traces, number):
    """Even a rank that holds the GIL, and a process that a rank has started."""
    Path("job.py").write_text(script("subprocess.Popen(['sleep', '99']); open('busy', 'w'); 9**9**9"))
    launcher = start(
        sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler); import job"
    )
    assert holds_within(120, lambda: Path("busy").exists() or launcher.poll() is not None)
    launcher.send_signal(number)
    assert ("KeyboardInterrupt" in finish(launcher, traces)) == (number == signal.SIGINT)


@pytest.mark.parametrize(
    ("ending", "expected"), [("raise Trouble('oh')", "Trouble: oh"), ("sys.exit(3)", "rank 1 has finished")]
)
def test_a_rank_that_fails_under_mpiexec_ends_the_job(traces, ending, expected):
    Path("job.py").write_text(script(ending, "work()"))
    output = finish(start(_mpiexec(), "-n", "2", sys.executable, "job.py"), traces)
    assert output.count("sum 3") == 2 and expected in output, output


@pytest.mark.parametrize("other", ["gc.parallel.current_job()", "time.sleep(99)"])
def test_a_rank_that_raises_before_it_has_joined_ends_the_job(traces, other):
    failing = "assert os.environ['PMI_RANK'] == '1', open('ending', 'w')"
    code = f"import os, time, graphcell as gc\n{failing}\n{other}"
    job = start(_mpiexec(), "-n", "2", sys.executable, "-c", code)
    assert holds_within(120, Path("ending").exists)
    assert "AssertionError" in job.communicate(timeout=10)[0] and job.returncode != 0
    assert holds_within(10, lambda: not traces.processes())


def test_a_rank_that_exits_before_it_has_joined_ends_the_job(traces):
    code = "import graphcell as gc; gc.parallel.current_job()"
    job = start(_mpiexec(), "-n", "1", sys.executable, "-c", code, ":", "-n", "1", "true")
    assert "has exited without joining" in job.communicate(timeout=120)[0] and job.returncode != 0
    assert holds_within(10, lambda: not traces.processes())


def test_ranks_that_wait_in_a_circle_of_groups_are_told_so_but_not_those_that_wait_for_a_slow_one(capsys):
    def meet(other):
        name = str(ranks := sorted([current_job().rank, other]))
        gc.communication.create_group(name, ranks)
        gc.ops.AllReduce(group=name)(gc.Tensor(1.0))

    def work():
        gc.communication.init()
        rank = current_job().rank
        time.sleep(2 * (rank == 0))
        for other in sorted({0, 1, 2} - {rank}):
            meet(other)
        print("met")
        meet((rank + 1) % 3)

    with pytest.raises(RuntimeError, match=r"the ranks \[., ., .\] are in different groups"):
        launch(work, 3)
    assert capsys.readouterr().out == "met\n" * 3


def test_a_notebooks_cells_compile_in_the_ranks():
    cells = [
        "import graphcell as gc",
        "class Net(gc.nn.Cell):\n    def construct(self, x):\n        return gc.ops.AllReduce()(x) + 1",
        "gc.set_context(strict=True)\nprint(gc.parallel.launch(lambda: int(Net()(gc.Tensor(2))), 2))",
    ]
    shell = "from IPython import InteractiveShell\nshell = InteractiveShell.instance()"
    code = f"{shell}\nfor cell in {cells}: shell.run_cell(cell).raise_error()"
    pytest.importorskip("IPython")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[5, 5]\n"
