"""Runs a schedule on a GPU. The host queues launches, and waits only where it needs a flag or a handle."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from graphcell.backend.arena import MemoryPlan
from graphcell.backend.cuda.adaptation import LibraryProduct
from graphcell.backend.cuda.arrays import Storage, copied_to
from graphcell.backend.cuda.codegen import CompiledKernel, compile_kernels
from graphcell.backend.cuda.cublas import Cublas
from graphcell.backend.cuda.device import Device
from graphcell.backend.cuda.memory import Block
from graphcell.backend.loops.expressions import Buffer, Load
from graphcell.backend.schedule import (
    MAY_FAIL,
    Branch,
    Check,
    Copy,
    Exchange,
    Launch,
    Log,
    Loop,
    Pop,
    Push,
    Schedule,
    Step,
    accesses,
    walk,
)
from graphcell.ir import dtypes
from graphcell.ir.primitives.messages import connected
from graphcell.ir.types import TensorType
from graphcell.ir.values import NDArray

_FLAG, _HANDLE = TensorType(dtypes.bool_), TensorType(dtypes.int64)
_WORD = 8  # a stack is the address of a link, or 0; the link holds the rest, and then the top


class Stopped(Exception):
    def __init__(self, site: int) -> None:
        self.site = site


@dataclass
class _Call:
    addresses: list[int]  # by slot
    checks: list[tuple[int, NDArray]] = field(default_factory=list)  # flags that are on their way to the host
    logs: list[tuple[int, list[NDArray]]] = field(default_factory=list)
    links: list[Block] = field(default_factory=list)


Action = Callable[[_Call], None]


class Program:
    """Use it inside `with device:`. Launches of a `LibraryProduct` go to `library`."""

    def __init__(self, schedule: Schedule, plan: MemoryPlan, device: Device, library: Cublas | None) -> None:
        self.device, self._plan, self._library = device, plan, library
        self._updated, self._outputs = schedule.updated, schedule.outputs
        self._constants = [copied_to(device, array) for array in schedule.constants.values()]
        external = (*schedule.inputs, *schedule.outputs, *schedule.constants)
        self._slots = {buffer: slot for slot, buffer in enumerate((*external, *plan.offsets))}
        self._offsets = list(plan.offsets.values())

        launches = [step for step in walk(schedule.steps) if isinstance(step, Launch)]
        own = [step for step in launches if not isinstance(step.kernel, LibraryProduct)]
        self._kernels = dict(zip(own, compile_kernels([step.kernel for step in own])))
        # cuLaunchKernel takes the addresses of a kernel's arguments. Those never change, only what is there.
        self._arguments = np.zeros(len(self._slots), np.uint64)
        self._tables: list[NDArray] = []
        # Inputs are overwritten only after the last step that may fail.
        risks = [k + 1 for k, step in enumerate(schedule.steps) if _may_fail(step)]
        cut = max(risks, default=0) if self._updated else len(schedule.steps)
        self._actions, self._last_actions = map(self._assemble, (schedule.steps[:cut], schedule.steps[cut:]))

    def run(self, inputs: Sequence[Storage]) -> tuple[list[Storage], list[tuple[int, list[NDArray]]]]:
        """The outputs, and the bytes of what each log saw. Raises `Stopped` before any input has changed."""
        device = self.device
        outputs = [Storage(device, device.memory.take(buffer.nbytes)) for buffer in self._outputs]
        arena = device.memory.take(self._plan.nbytes)
        addresses = [storage.block.address for storage in (*inputs, *outputs, *self._constants)]
        addresses += [arena.address + offset for offset in self._offsets]
        self._arguments[:] = addresses
        call = _Call(addresses)
        _perform(self._actions, call)
        if self._last_actions:
            with _interrupts_postponed():  # or half of an optimizer's update could be applied
                _perform(self._last_actions, call)
        self._settle_checks(call)
        if call.logs:
            device.synchronize()
        return outputs, call.logs

    def _slot(self, buffer: Buffer) -> int:
        return self._slots[self._plan.owner(buffer)]

    def _assemble(self, steps: Sequence[Step]) -> list[Action]:
        actions: list[Action] = []
        is_settled = False
        for step in steps:
            if not is_settled and any(self._plan.owner(b) in self._updated for b in accesses(step)[1]):
                actions.append(self._settle_checks)
                is_settled = True
            is_settled &= not isinstance(step, Check | Branch | Loop)
            if not isinstance(step, Copy) or self._slot(step.source) != self._slot(step.target):
                actions.append(self._action(step))
        return actions

    def _action(self, step: Step) -> Action:
        device, slot = self.device, self._slot
        match step:
            case Launch(LibraryProduct() as kernel):
                return self._multiply(kernel)
            case Launch(kernel):
                return self._launch(self._kernels[step], kernel.arguments)
            case Copy(source, target):
                a, b = slot(target), slot(source)
                return lambda call: device.copy(call.addresses[a], call.addresses[b], source.nbytes)
            case Branch(flag):
                then, otherwise = self._assemble(step.then), self._assemble(step.otherwise)
                return lambda call: _perform(then if self._is_set(flag, call) else otherwise, call)
            case Loop():
                return self._loop(step)
            case Check():
                return lambda call: self._check(step, call)
            case Log(values, site):
                return lambda call: call.logs.append((site, [self._fetch(value, call) for value in values]))
            case Exchange():
                return lambda call: self._exchange(step, call)
            case Push():
                return lambda call: self._push(step, call)
        return lambda call: self._pop(step, call)

    def _launch(self, kernel: CompiledKernel, arguments: Sequence[Buffer]) -> Action:
        device, first = self.device, self._arguments.ctypes.data
        table = np.array([first + _WORD * self._slot(buffer) for buffer in arguments], np.uint64)
        self._tables.append(table)
        launch, shape = device.cuda.cuLaunchKernel, (kernel.blocks, 1, 1, kernel.threads, 1, 1)
        settings = (device.function(kernel), *shape, 0, device.stream, table.ctypes.data, 0)
        return lambda call: launch(*settings)

    def _multiply(self, kernel: LibraryProduct) -> Action:
        library, gemm = self._library, kernel.gemm
        assert library is not None and gemm is not None and isinstance(kernel.right, Load)
        slots = [self._slot(buffer) for buffer in (kernel.left.buffer, kernel.right.buffer, *kernel.writes)]
        return lambda call: library.multiply(gemm, *[call.addresses[slot] for slot in slots])

    # ---------------------------------------------------------------- flags

    def _loop(self, loop: Loop) -> Action:
        test, body = self._assemble(loop.test), self._assemble(loop.body)

        def repeat(call: _Call) -> None:
            _perform(test, call)
            while self._is_set(loop.flag, call):
                _perform(body, call)
                _perform(test, call)

        return repeat

    def _is_set(self, flag: Buffer, call: _Call) -> bool:
        value = self.device.download(call.addresses[self._slot(flag)], _FLAG)
        self._settle_checks(call)
        return bool(value)

    def _fetch(self, buffer: Buffer, call: _Call) -> NDArray:
        array = self.device.pinned_array((buffer.size,), buffer.dtype.numpy)
        return self.device.start_download(call.addresses[self._slot(buffer)], array)

    def _check(self, check: Check, call: _Call) -> None:
        """No kernel can leave its buffers, whatever its data. So work goes on until the answer matters."""
        call.checks.append((check.site, self._fetch(check.flag, call)))
        self.device.mark()

    def _settle_checks(self, call: _Call) -> None:
        if call.checks:
            self.device.wait_for_mark()
            for site, flag in call.checks:
                if not flag[0]:
                    raise Stopped(site)
            call.checks.clear()

    # ---------------------------------------------------------------- messages

    def _exchange(self, step: Exchange, call: _Call) -> None:
        """Through pinned memory. A communicator that reads device memory would plug in here."""
        device, sent = self.device, self._fetch(step.source, call)
        received = device.pinned_array((step.target.size,), step.target.dtype.numpy)
        device.synchronize()
        self._settle_checks(call)
        connected().exchange(step.route, sent, received)
        device.upload(call.addresses[self._slot(step.target)], received, may_wait=True)

    # ---------------------------------------------------------------- stacks

    def _push(self, push: Push, call: _Call) -> None:
        device = self.device
        stack, value, result = (call.addresses[self._slot(b)] for b in (push.stack, push.value, push.result))
        link = device.memory.take(_WORD + push.value.nbytes)
        call.links.append(link)
        device.copy(link.address, stack, _WORD)
        device.copy(link.address + _WORD, value, push.value.nbytes)
        device.upload(result, np.array(link.address, np.uint64))

    def _pop(self, pop: Pop, call: _Call) -> None:
        device = self.device
        stack, rest, top = (call.addresses[self._slot(b)] for b in (pop.stack, pop.rest, pop.top))
        if link := int(device.download(stack, _HANDLE)):
            device.copy(rest, link, _WORD)
            device.copy(top, link + _WORD, pop.top.nbytes)
        else:
            device.clear(rest, _WORD)
            device.clear(top, pop.top.nbytes)


def _perform(actions: Sequence[Action], call: _Call) -> None:
    for action in actions:
        action(call)


def _may_fail(step: Step) -> bool:
    return any(isinstance(part, MAY_FAIL) for part in walk([step]))


@contextmanager
def _interrupts_postponed() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived = []
    signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])
