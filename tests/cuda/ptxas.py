"""Runs NVIDIA's assembler, from a toolkit on the path or from the wheel nvidia-cuda-nvcc."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

ARCHITECTURES = ("sm_80", "sm_90")
_KERNELS_PER_RUN = 100  # its time grows faster than the module


def _program():
    in_wheel = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    found = shutil.which("ptxas") or next(in_wheel, None)
    if found is None and sys.platform == "darwin":
        pytest.skip("NVIDIA has no ptxas for macOS")
    if found is None:
        pytest.fail("ptxas is missing. The extra `test` installs it.")
    return found


def assemble(images, architecture, optimises=True):
    """The bytes of registers that each kernel spills, by name."""
    spills = {}
    for start in range(0, len(images), _KERNELS_PER_RUN):
        parts = [
            image.decode().partition(".address_size 64\n")
            for image in images[start : start + _KERNELS_PER_RUN]
        ]
        source = "".join([*parts[0][:2], *[body for _, _, body in parts]])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernels.ptx").write_text(source)
            command = [
                _program(),
                "--verbose",
                "--warning-as-error",
                f"--gpu-name={architecture}",
                f"--opt-level={3 if optimises else 0}",
                "kernels.ptx",
            ]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, [
            line for line in done.stderr.splitlines() if "error" in line or "fatal" in line
        ]
        found = re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", done.stderr)
        assert len(found) == source.count(".entry ")
        spills.update({name: int(count) for name, count in found})
    return spills
