"""Runs a module's PTX, where the emulator runs the LLVM IR that it came from. That tests LLVM's part.

Each register is an array with the bits of every thread in the grid. Threads that are at one instruction
run it together, so this finds no races.
"""

import ctypes
import re
from dataclasses import dataclass

import numpy as np

from graphcell.backend.cuda.emulator.translation import HostKernel, signatures
from tests.cuda.ptx_arithmetic import TYPES, calculate, from_bits, to_bits

_ENTRY = re.compile(r"\.entry (\w+)\(.*?\n\{\n(.*?)\n\}\n", re.S)
_ARRAY = re.compile(r"\.(shared|local) \.align \d+ \.b8\s+(\w+)\[(\d+)\]")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")


@dataclass(frozen=True)
class InterpretedKernel(HostKernel):
    def run(self, blocks, threads, addresses, reverse):
        with np.errstate(all="ignore"):
            _Grid(self, blocks, threads, addresses).run()


def interpret(image):
    """In place of the emulator's `translate`."""
    bodies = dict(_ENTRY.findall(image.decode()))
    return {
        each.name: InterpretedKernel(each, bodies[each.name].splitlines(), entries=())
        for each in signatures(image)
    }


def _parsed(lines):
    """The instructions as (predicate, words of the opcode, operands), and the position of each label."""
    instructions, labels = [], {}
    for line in lines:
        line = re.sub(r"//.*|^\s*\{ ?(\.reg [^;]*;)?|\}\s*$", "", line).strip().rstrip(";")
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif line and not line.startswith("."):
            predicate, opcode, operands = re.fullmatch(r"(?:@(\S+) )?(\S+)\s*(.*)", line).groups()
            instructions.append((predicate, opcode.split("."), _OPERAND.findall(operands)))
    return instructions, labels


def _members(operand):
    return operand.strip("{}").split(", ")


class _Grid:
    def __init__(self, kernel, blocks, threads, addresses):
        self.instructions, self.labels = _parsed(kernel.lines)
        self.count = blocks * threads
        numbers = np.arange(self.count, dtype=np.uint64)
        self.registers = {"%tid.x": numbers % threads, "%ctaid.x": numbers // threads}
        self.arguments, self.here = addresses, numbers  # `here` are the threads that are running
        sizes = [size for _, size in kernel.signature.parameters]
        self.regions, self.arrays = list(zip(addresses, sizes)), []
        for space, name, size in _ARRAY.findall("\n".join(kernel.lines)):
            owners, pitch = numbers // threads if space == "shared" else numbers, -(-int(size) // 16) * 16
            self.arrays.append(np.full((int(owners[-1]) + 1) * pitch, 0xFF, np.uint8))
            self.registers[name] = self.arrays[-1].ctypes.data + owners * pitch
            self.regions.append((self.arrays[-1].ctypes.data, self.arrays[-1].size))

    def run(self):
        ended = len(self.instructions)
        waits = np.array(
            [words[0] in ("bar", "barrier", "shfl") for _, words, _ in self.instructions] + [True]
        )
        positions = np.zeros(self.count, np.int64)
        while positions.min() < ended:
            free = positions[~waits[positions]]
            assert free.size or np.ptp(positions) == 0, "the threads wait in different places"
            position = (free if free.size else positions).min()
            self.here = np.flatnonzero(positions == position)
            while self.instructions[position][1][0] not in ("bra", "ret"):
                self.execute(*self.instructions[position])
                position += 1
                if waits[position]:
                    positions[self.here] = position
                    break
            else:
                predicate, _, operands = self.instructions[position]
                target = self.labels[operands[0]] if operands else ended
                taken = self.read(predicate, "pred") if predicate else True
                positions[self.here] = np.where(taken, target, position + 1)

    def read(self, operand, type):
        if operand.startswith("!"):
            return ~self.read(operand[1:], type)
        if operand.startswith("{"):
            parts = _members(operand)
            bits = 8 * TYPES[type].itemsize // len(parts)
            shifted = [
                self.read(part, f"u{bits}").astype(np.uint64) << bits * k for k, part in enumerate(parts)
            ]
            return from_bits(sum(shifted), type)
        if operand[0] in "-0123456789":
            number = int(re.sub("^0[fd]", "0x", operand).rstrip("U"), 0)
            return from_bits(np.full(len(self.here), number % 2**64, np.uint64), type)
        return from_bits(self.register(operand)[self.here], type)

    def register(self, name):
        if name not in self.registers:
            self.registers[name] = np.full(self.count, 0xDEAD_BEEF_DEAD_BEEF, np.uint64)
        return self.registers[name]

    def write(self, operand, values):
        parts, bits = _members(operand), to_bits(values)
        for k, part in enumerate(parts):
            self.register(part)[self.here] = bits >> 8 * values.itemsize // len(parts) * k

    def elements(self, operand, type, count):
        """The memory that the threads address, and each thread's position in it."""
        base, _, offset = operand.strip("[]").partition("+")
        addresses, size = self.read(base, "s64") + int(offset or 0), TYPES[type].itemsize
        assert not (addresses % (size * count)).any(), f"{operand} is misaligned"
        inside = [(start <= addresses) & (addresses + size * count <= start + n) for start, n in self.regions]
        assert np.any(inside, axis=0).all(), f"{operand} is out of bounds"
        positions = (addresses - addresses.min()) // size
        memory = (ctypes.c_uint8 * (size * (int(positions.max()) + count))).from_address(int(addresses.min()))
        return np.frombuffer(memory, TYPES[type]), positions

    def execute(self, predicate, words, operands):
        assert predicate is None, "only branches have predicates"
        name, type = words[0], words[-1]
        if words[:2] == ["ld", "param"]:
            self.register(operands[0])[self.here] = self.arguments[int(operands[1][:-1].rpartition("_")[2])]
        elif name == "ld":
            memory, positions = self.elements(operands[1], type, len(_members(operands[0])))
            for k, target in enumerate(_members(operands[0])):
                self.write(target, memory[positions + k])
        elif name == "st":
            memory, positions = self.elements(operands[0], type, len(_members(operands[1])))
            for k, source in enumerate(_members(operands[1])):
                memory[positions + k] = self.read(source, type)
        elif name == "atom":
            memory, positions = self.elements(operands[1], type, 1)
            {"add": np.add, "max": np.maximum}[words[-2]].at(memory, positions, self.read(operands[2], type))
        elif name == "shfl":
            assert words[2] == "idx" and operands[3:] == ["31", "-1"]
            sources = (self.here & ~31) + (self.read(operands[2], "s32") & 31)
            self.write(operands[0], self.read(operands[1], type)[sources])
        elif "cc" in words or name in ("addc", "subc"):
            self.add_with_carry(words, *operands)
        elif name not in ("bar", "barrier"):
            self.write(operands[0], calculate(words, lambda k, type: self.read(operands[k], type)))

    def add_with_carry(self, words, target, *sources):
        type = f"u{words[-1][1:]}"
        a, b = (self.read(source, type).astype(object) for source in sources)
        b = b + (self.read("carry", type).astype(object) if words[0].endswith("c") else 0)
        total, modulus = a + b if words[0].startswith("add") else a - b, 1 << int(type[1:])
        self.write(target, (total % modulus).astype(TYPES[type]))
        if "cc" in words:
            self.write("carry", total // modulus != 0)
