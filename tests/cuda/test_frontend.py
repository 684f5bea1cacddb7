"""The tests of control flow and fallback, with device_target="GPU" and with arguments that were put there."""

import copy
import types

import pytest

from graphcell.transforms.trees import tensors_in
from tests.frontend import oracle
from tests.frontend.test_control_flow import *  # noqa: F403
from tests.frontend.test_fallback import *  # noqa: F403


@pytest.fixture(autouse=True, params=["device_target", "to"])
def on_the_gpu(request, monkeypatch, gpu):
    def copied_to_the_gpu(arguments):
        copies = copy.deepcopy(arguments)
        for tensor in tensors_in(copies):
            tensor._value = tensor.to("gpu")._value
        return copies

    if request.param == "to":
        monkeypatch.setattr(oracle, "copy", types.SimpleNamespace(deepcopy=copied_to_the_gpu))
    else:
        request.getfixturevalue("gpu_target")
