"""Loads the CUDA driver, or its emulator, and checks the return code of every call."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

OUT_OF_MEMORY, NO_DEVICE = 2, 100
_FORKED = (
    "CUDA was started before this process was forked, and does not work in the child (start it with "
    "multiprocessing's 'spawn' method instead)"
)

# Two threads must not make a `Driver` each, or they would queue work for one GPU on two streams.
_loading = threading.Lock()


class CudaError(RuntimeError):
    """A call of one of NVIDIA's libraries failed."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    """Has the functions of `cuda.bindings.driver`, but they raise on failure and return only their result."""

    def __init__(self, api: Any, is_emulated: bool = False) -> None:
        self.api, self.is_emulated = api, is_emulated
        self.process = os.getpid()

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.api, name)

        def checked(*arguments: Any) -> Any:
            reply = function(*arguments)
            if reply[0]:
                raise self._failure(name, reply[0])
            return reply[-1]

        setattr(self, name, checked)
        return checked

    def _failure(self, name: str, code: Any) -> CudaError:
        if os.getpid() != self.process:
            return CudaError(_FORKED, int(code))
        replies = self.api.cuGetErrorName(code), self.api.cuGetErrorString(code)
        words = ": ".join(text.decode() for failed, text in replies if not failed)
        return CudaError(f"{name} failed with {words or f'code {int(code)}'}", int(code))


def driver() -> Driver:
    """Raises `CudaError` with the reason if no GPU can be used."""
    with _loading:
        found = _load(os.environ.get("GRAPHCELL_CUDA_EMULATOR") == "1")
    if isinstance(found, str):
        raise CudaError(found)
    if os.getpid() != found.process:
        raise CudaError(_FORKED)
    return found


def why_no_gpu(index: int) -> str | None:
    try:
        count = driver().cuDeviceGetCount()
    except CudaError as error:
        return str(error)
    return None if index < count else f"there is no GPU {index}, as this machine has {count}, numbered from 0"


@functools.cache
def _load(emulated: bool) -> Driver | str:
    if emulated:
        from graphcell.backend.cuda.emulator.driver import EmulatedDriver

        return started(EmulatedDriver(), is_emulated=True)
    try:
        from cuda.bindings import driver as api
    except ImportError:
        return 'cuda-bindings is not installed (in a clone of graphcell, run: pip install ".[cuda]")'
    return started(api)


def started(api: Any, is_emulated: bool = False) -> Driver | str:
    """The driver, or why it is of no use."""
    found, no_device = Driver(api, is_emulated), "the NVIDIA driver finds no GPU"
    try:
        found.cuInit(0)
        return found if found.cuDeviceGetCount() else no_device
    except CudaError as error:
        return no_device if error.code == NO_DEVICE else f"the NVIDIA driver does not start ({error})"
    except (RuntimeError, OSError) as error:  # the bindings load the driver's library at their first call
        detail = str(error).partition("\n")[0]
        return f"no NVIDIA driver is installed, or none that cuda-bindings can use ({detail})"
