import os
import platform
import subprocess
import sys

import pytest

from graphcell.backend.cpu import target
from graphcell.backend.cpu.codegen import emit_kernel
from graphcell.backend.cpu.objects import object_code
from graphcell.backend.cpu.runtime import runtime_functions
from graphcell.backend.lowering.graphs import lower
from graphcell.backend.preparation import expand
from graphcell.ir import dtypes
from graphcell.ir.primitives import composites as c
from graphcell.ir.primitives import elementwise as e
from graphcell.ir.primitives.contractions import ConvGeometry, conv
from tests.backend.oracle import graph_of, sample

ELF_AARCH64 = 183
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")


def test_code_is_generated_for_aarch64():
    def network(x, w):
        y = conv(x, w, geometry=ConvGeometry(padding=((1, 1), (1, 1))))
        return e.cast(c.softmax(e.sin(y), axes=(1,)), dtypes.bfloat16)

    arm = target.Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), threads=4)
    steps = lower(
        expand(graph_of(network, sample((2, 8, 9, 9)), sample((19, 8, 3, 3)))), {}, arm.lanes()
    ).steps
    kernels = [
        emit_kernel(f"k{i}", step.kernel, arm).function
        for i, step in enumerate(steps)
        if hasattr(step, "kernel")
    ]
    code = object_code([*kernels, *runtime_functions(arm)], arm).content
    assert (code[:4], int.from_bytes(code[18:20], "little")) == (b"\x7fELF", ELF_AARCH64)
    assert len(kernels) >= 3 and all(kernel.name.encode() in code for kernel in kernels)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("GRAPHCELL_CPU", "pentium9", "not a known target"),
        ("GRAPHCELL_NUM_THREADS", "0", "number from 1"),
        ("GRAPHCELL_NUM_THREADS", "many", "number from 1"),
    ],
)
def test_a_bad_setting_is_refused(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        target.host_target.__wrapped__()


@on_x86
def test_a_target_that_the_host_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("GRAPHCELL_CPU", "haswell")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", lambda: {"sse": True, "sse2": True})
    with pytest.raises(ValueError, match="cannot run .* lacks avx, avx2"):
        target.host_target.__wrapped__()


_DIGEST = """
import hashlib
from graphcell.ir.primitives.contractions import matmul
from graphcell.ir.primitives.reductions import reduce_sum
from tests.backend.oracle import compiled, sample

def function(x):
    products = [matmul(x, x, transpose_a=flip, transpose_b=not flip) for flip in (False, True)]
    return products + [reduce_sum(x, axes=axes) for axes in ((0,), (1,), (0, 1))]

x = sample((1201, 301))
run = compiled(function, x).run
print(*{hashlib.sha256(b"".join(y.tobytes() for y in run(x))).hexdigest() for _ in range(3)})
"""


def run_python(source, **settings):
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return subprocess.check_output(
        [sys.executable, "-c", source], env=os.environ | settings, cwd=root, text=True
    )


def test_results_do_not_depend_on_the_number_of_threads():
    digests = [run_python(_DIGEST, GRAPHCELL_NUM_THREADS=count).split() for count in ("1", "5")]
    assert len(digests[0]) == 1 and digests[0] == digests[1]


def test_llvm_loads_only_when_something_compiles():
    assert (
        run_python("import sys, graphcell.backend.executable; print('llvmlite' in sys.modules)") == "False\n"
    )
