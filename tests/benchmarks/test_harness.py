import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import report, sections
from benchmarks.harness import OURS, Disagreement, race, require_agreement
from benchmarks.processes import ROOT, Failed, Worker
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("theirs", [[1.0, 2.001], [1.0, math.nan], [[1.0, 2.0]]])
def test_a_peer_with_another_result_is_not_timed(theirs):
    require_agreement({OURS: [1.0, 2.0], "peer": [1.0, 2.0001]})
    with pytest.raises(Disagreement, match="peer"):
        race({OURS: lambda: [1.0, 2.0], "peer": lambda: theirs}, rounds=1)


def test_the_ratio_is_to_the_fastest_peer_that_agrees(tmp_path):
    def ran(seconds, result):
        return {"best": seconds, "worst": seconds, "first_call": 1}, np.array(result)

    found = {OURS: ran(2, 1), "PyTorch": ran(8, 1), "JAX": ran(1, 5), "MindSpore": ran(3, 1), "ORT": None}
    row = sections._checked(WORKLOADS["lenet"], found | {"torch.compile": "failed: over 9 s"})
    machine = {"threads": 2, "processor": "a CPU", "peak": 100}
    results = {"machine": machine, "versions": {}, "sections": {"speed": {"lenet": row}}}
    text = report.table("speed", {"lenet": row}, results)
    assert "| 2 s | 8 s | over 9 s | disagrees | 3 s | – | **1.50** | 4, missed |" in text

    page = shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "page.md")
    report.publish({"sections": {"first_call": {"lenet": row}}}, page)
    assert "| `lenet` | 1 s | – | 1 s | over 9 s | disagrees | 1 s |" in page.read_text()
    assert all(f"<!-- {section} -->" in page.read_text() for section in sections.SECTIONS)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks pin and measure processes as Linux does")
def test_the_command_saves_its_rows_and_a_slow_worker_is_reported(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "loop", "--sections", "threads", "--rounds", "1"]
    subprocess.run([*command, "--results", tmp_path / "rows.json"], cwd=ROOT, check=True, capture_output=True)
    row = json.loads((tmp_path / "rows.json").read_text())["sections"]["threads"]["loop"]
    assert row["one"]["best"] > 0 and row["all"]["best"] > 0
    with Worker(OURS, 1, timeout=0.001) as worker, pytest.raises(Failed, match="over 0.001 s"):
        worker.prepare(WORKLOADS["loop"])
