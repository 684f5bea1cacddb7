"""Exports a call, and runs the file in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import graphcell as gc
from graphcell import Tensor
from graphcell.transforms.trees import tensors_in


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


class Exported:
    def __init__(self, folder, net, *arrays):
        self.path = folder / "net.onnx"
        gc.export(net, *arrays, file_name=self.path, file_format="ONNX")
        self.net, self.session = net, session_of(self.path)

    @property
    def graph(self):
        return onnx.load(self.path).graph

    @property
    def operators(self):
        return {node.op_type for node in self.graph.node}

    def __call__(self, *arrays):
        names = [input.name for input in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))

    def check(self, *arrays, tolerance=1e-5):
        """It gives what the net gives."""
        expected = [tensor.asnumpy() for tensor in tensors_in(self.net(*map(Tensor, arrays)))]
        assert_same(self(*arrays), expected, tolerance)


def assert_same(found, expected, tolerance, name="result"):
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected], name
    for position, (ours, theirs) in enumerate(zip(found, expected)):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=f"{name} {position}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"{name} {position}")
