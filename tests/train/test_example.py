import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "trainer_digits.py"


def test_the_example_joins_a_job_of_mpiexec_and_writes_its_files_once(tmp_path):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, EXAMPLE, "--epochs", "3"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=True)
    (accuracy,) = re.findall(r"best accuracy is ([0-9.]+)%", printed.stdout)
    assert float(accuracy) > 85
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["version_0"]
    assert len(list(tmp_path.rglob("*.ckpt"))) == 2
