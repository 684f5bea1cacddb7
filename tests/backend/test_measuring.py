import numpy as np
import pytest

import graphcell as gc


def test_a_call_on_a_gpu_is_not_profiled_as_if_it_took_no_time(monkeypatch):
    monkeypatch.setenv("GRAPHCELL_CUDA_EMULATOR", "1")
    with pytest.raises(NotImplementedError, match="ran on a GPU"):
        gc.profile(lambda x: x * 2, gc.Tensor(np.ones(3, np.float32)).to("gpu"))
