"""Loads an image into this process, as the tables that the runtime reads."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphcell.backend.cpu.image import Image
from graphcell.backend.cpu.loading import load_kernels
from graphcell.backend.cpu.records import WORD, Header, Opcode
from graphcell.backend.cpu.results import LARGE_BYTES
from graphcell.backend.cpu.target import Target
from graphcell.ir.primitives.messages import connected
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

_CONTIGUOUS_AND_ALIGNED, _WRITABLE = 0x101, 0x400  # NumPy's flags


class Program:
    """It holds no state of any call, so any number of executables and threads can share it."""

    def __init__(
        self, image: Image, inputs: Sequence[TensorType], outputs: Sequence[TensorType], target: Target
    ) -> None:
        self.image, self.target, self.input_types = image, target, tuple(inputs)
        self._kernels = load_kernels(image.kernels)
        self._arrays: list[NDArray] = []  # those whose addresses the tables hold
        scratch_offset = image.arena_offset + image.arena_bytes
        scratch_bytes = max((kernel.scratch_bytes for kernel in image.kernels), default=0)
        header = {
            Header.INPUTS: len(inputs),
            Header.OUTPUTS: len(outputs),
            Header.SIGNATURE: self._signature([*inputs, *outputs]),
            Header.SLOTS: len(image.offsets),
            Header.PLACES: self._places(),
            Header.CODE: self._code(),
            Header.FRAME_BYTES: scratch_offset + scratch_bytes * target.threads,
            Header.SCRATCH_OFFSET: scratch_offset,
            Header.SCRATCH_BYTES: scratch_bytes,
            Header.RELEASES_GIL: not image.is_brief,
            Header.HAS_LARGE_RESULTS: any(type.nbytes >= LARGE_BYTES for type in outputs),
        }
        self.address = self._table([header[field] for field in Header])

    def _keep(self, array: NDArray) -> int:
        self._arrays.append(np.require(array, requirements=("C", "A")))
        return self._arrays[-1].ctypes.data

    def _table(self, words: Sequence[int]) -> int:
        return self._keep(np.array(words, np.int64))

    def _signature(self, types: Sequence[TensorType]) -> int:
        shapes = {type: self._table(type.shape) for type in set(types)}
        words = []
        for slot, type in enumerate(types):
            flags = _CONTIGUOUS_AND_ALIGNED | _WRITABLE * (slot in self.image.updated)
            words += [id(type.dtype.numpy), flags, type.ndim, shapes[type]]
        return self._table(words)

    def _places(self) -> int:
        places = [(offset, 1) for offset in self.image.offsets]
        for slot, array in self.image.constants.items():
            places[slot] = self._keep(array), 0
        return self._table([word for place in places for word in place])

    def _code(self) -> int:
        code = self.image.code.copy()
        calls = (code[:, 0] == Opcode.CALL) | (code[:, 0] == Opcode.SHARE)
        code[calls, 1] = np.array([kernel.address for kernel in self._kernels], np.int64)[code[calls, 1]]
        code[calls, 2] = self._keep(self.image.operands) + WORD * code[calls, 2]
        code[code[:, 0] == Opcode.EXCHANGE, 1] = [
            self._table([connected().function, self._keep(connected().table(*route))])
            for route in self.image.routes
        ]
        return self._keep(code)
