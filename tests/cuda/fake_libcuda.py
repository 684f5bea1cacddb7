"""Runs graphcell on the real `cuda-bindings`, over a libcuda that hands each C call to the emulator.

That tests what the emulator alone cannot: how the bindings convert each argument and result.
"""

import ctypes
import subprocess
import sys
import tempfile
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from pathlib import Path

import numpy as np

import graphcell as gc
from graphcell.backend.cuda.device import device
from graphcell.backend.cuda.emulator.driver import EmulatedDriver

SOURCE = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long long flags, int *status) {
    *found = resolve(name);
    return 0;
}
"""
ADDRESS = c_uint64
# From cuda.h: the type that the first parameter points to, if it is a result, and then the other parameters.
SIGNATURES = {
    "cuInit": (None, c_uint),
    "cuDeviceGetCount": (c_int,),
    "cuDeviceGet": (c_int, c_int),
    "cuDeviceGetName": (bytes, c_int, c_int),
    "cuDeviceTotalMem": (c_size_t, c_int),
    "cuDeviceGetAttribute": (c_int, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (ADDRESS, c_int),
    "cuCtxPushCurrent": (None, ADDRESS),
    "cuCtxPopCurrent": (ADDRESS,),
    "cuStreamCreate": (ADDRESS, c_uint),
    "cuStreamSynchronize": (None, ADDRESS),
    "cuEventCreate": (ADDRESS, c_uint),
    "cuEventRecord": (None, ADDRESS, ADDRESS),
    "cuEventSynchronize": (None, ADDRESS),
    "cuMemAlloc": (ADDRESS, c_size_t),
    "cuMemFree": (None, ADDRESS),
    "cuMemHostAlloc": (ADDRESS, c_size_t, c_uint),
    "cuMemFreeHost": (None, ADDRESS),
    "cuMemcpyHtoDAsync": (None, ADDRESS, ADDRESS, c_size_t, ADDRESS),
    "cuMemcpyDtoHAsync": (None, ADDRESS, ADDRESS, c_size_t, ADDRESS),
    "cuMemcpyDtoDAsync": (None, ADDRESS, ADDRESS, c_size_t, ADDRESS),
    "cuMemcpyPeerAsync": (None, *[ADDRESS] * 4, c_size_t, ADDRESS),
    "cuMemsetD8Async": (None, ADDRESS, c_ubyte, c_size_t, ADDRESS),
    "cuModuleLoadData": (ADDRESS, c_char_p),
    "cuModuleGetFunction": (ADDRESS, ADDRESS, c_char_p),
    "cuLaunchKernel": (None, ADDRESS, *[c_uint] * 7, ADDRESS, ADDRESS, ADDRESS),
}
emulator, called, kept = EmulatedDriver(), set(), []


def forwarded(name, result, *parameters):
    def call(*arguments):
        called.add(name)
        code, *replies = getattr(emulator, name)(*arguments[result is not None :])
        if result is bytes:
            ctypes.memmove(arguments[0], replies[0], len(replies[0]))
        elif result is not None and not code:
            result.from_address(arguments[0]).value = replies[0]
        return code

    return ctypes.CFUNCTYPE(c_int, *[ADDRESS] * (result is not None), *parameters)(call)


def error_text(name):
    def call(code, result):
        kept.append(c_char_p(getattr(emulator, name)(code)[1]))
        ADDRESS.from_address(result).value = ctypes.cast(kept[-1], ctypes.c_void_p).value
        return 0

    return ctypes.CFUNCTYPE(c_int, c_int, ADDRESS)(call)


def install():
    functions = {name: forwarded(name, *signature) for name, signature in SIGNATURES.items()}
    functions |= {name: error_text(name) for name in ("cuGetErrorName", "cuGetErrorString")}
    addresses = {name.encode(): ctypes.cast(f, ctypes.c_void_p).value for name, f in functions.items()}
    resolve = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(addresses.get)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c", "-"]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        library = ctypes.CDLL(str(path))
    # Older bindings ask the driver for this function too.
    addresses[b"cuGetProcAddress"] = ctypes.cast(library.cuGetProcAddress_v2, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "resolve").value = ctypes.cast(resolve, ctypes.c_void_p).value
    kept.append((functions, resolve, library))


def repeated(x, index):
    while x.sum() < 100:
        x = x * x[index]
    return x


def exercise():
    x = gc.to_tensor([2.0, 3.0], place=gc.CUDAPinnedPlace()).to("gpu", non_blocking=True)
    assert gc.jit(repeated, strict=True)(x, gc.Tensor(0)).to("gpu:1").tolist() == [256, 384]
    assert gc.jit(gc.grad(repeated), strict=True)(x, gc.Tensor(0)).tolist() == [2368, 128]
    assert gc.jit(lambda x, i: x[i], strict=True)(x, gc.Tensor(1)).item() == 3
    with device(0) as gpu:
        assert (gpu.name, gpu.capability, gpu.cuda.is_emulated) == ("emulator", (8, 0), False)
        gpu.clear(x._value.storage.block.address, 4)
        gpu.synchronize()
        gpu.pinned.release_spare()
    try:
        x[:1].broadcast_to((1 << 37,))
    except MemoryError:
        np.testing.assert_array_equal(x.asnumpy(), [0, 3])
    else:
        sys.exit("half a terabyte was allocated")


if __name__ == "__main__":
    install()
    exercise()
    print("not called:", sorted(SIGNATURES.keys() - called))
