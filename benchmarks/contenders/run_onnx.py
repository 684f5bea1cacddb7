"""ONNX Runtime with all of its graph optimisations, on PyTorch's export, whose patterns it knows best."""

import hashlib
import os
import pathlib

import numpy as np
import onnxruntime

from benchmarks import weights, workloads
from benchmarks.contenders import Runner
from benchmarks.workloads import Workload

VERSION = onnxruntime.__version__


def build(workload: Workload, variant: str) -> Runner:
    if workload.optimizer or workload.name == "loop":
        raise NotImplementedError
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(_exported(workload), options, ["CPUExecutionProvider"])
    names = [input.name for input in session.get_inputs()]
    return Runner(lambda *inputs: session.run(None, dict(zip(names, inputs))), np.asarray, np.asarray)


def _exported(workload: Workload) -> pathlib.Path:
    sources = pathlib.Path(__file__).with_name("torch_modules.py"), weights.__file__, workloads.__file__
    digest = hashlib.sha256(b"".join(pathlib.Path(source).read_bytes() for source in sources)).hexdigest()
    path = pathlib.Path(os.environ["BENCHMARK_CACHE"], f"{workload.name}-{digest[:8]}.onnx")
    if not path.exists():
        import torch

        from benchmarks.contenders.torch_modules import NETWORKS

        inputs = tuple(map(torch.from_numpy, workload.batches(workload.size)[0]))
        partial = path.with_suffix(".partial")
        torch.onnx.export(NETWORKS[workload.name]().eval(), inputs, partial, opset_version=20, dynamo=False)
        partial.rename(path)
    return path
