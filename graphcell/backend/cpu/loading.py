"""Keeps the most recently used kernels loaded, so that programs share their code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphcell.backend.cpu.image import KernelCode
from graphcell.backend.cpu.linking import LoadedCode
from graphcell.backend.locking import compiler_lock
from graphcell.backend.recent import Recent


@dataclass(frozen=True)
class LoadedKernel:
    code: KernelCode
    address: int
    library: LoadedCode  # keeps the code loaded


_loaded: Recent[LoadedKernel] = Recent(1024)


def loaded_code(name: str) -> KernelCode | None:
    with compiler_lock:
        loaded = _loaded.get(name)
    return loaded.code if loaded else None


def load_kernels(codes: Sequence[KernelCode]) -> list[LoadedKernel]:
    """The codes must be distinct."""
    with compiler_lock:
        found = {code.name: loaded for code in codes if (loaded := _loaded.get(code.name))}
        if missing := [code for code in codes if code.name not in found]:
            library = LoadedCode([code.code for code in missing])
            for code in missing:
                found[code.name] = LoadedKernel(code, library[code.name], library)
                _loaded.put(code.name, found[code.name])
    return [found[code.name] for code in codes]
