"""Which processor to generate code for, and the few facts about it that tiling needs."""

from __future__ import annotations

import functools
import os
import pathlib
from dataclasses import dataclass

from graphcell.integers import ceil_div


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    threads: int = 1
    cache_bytes: int = 512 << 10  # of one core's second-level cache

    @property
    def identity(self) -> str:
        """The same in every process that has this target."""
        return repr(vars(self) | {"features": sorted(self.features)})

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // min(max(itemsize, 4), 8)


_V1 = frozenset({"sse", "sse2"})
_V2 = _V1 | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_NAMED = {
    "x86_64": {
        "x86-64": _V1,
        **dict.fromkeys(("x86-64-v2", "nehalem"), _V2),
        "sandybridge": _V2 | {"avx"},
        **dict.fromkeys(("x86-64-v3", "haswell", "broadwell", "skylake"), _V3),
        **dict.fromkeys(("x86-64-v4", "skylake-avx512"), _V4),
    },
    "other": {"generic": frozenset[str]()},
}
_MOST_THREADS = 1024


@functools.cache
def host_target() -> Target:
    """This machine, as `GRAPHCELL_CPU` and `GRAPHCELL_NUM_THREADS` have it when the first graph compiles."""
    from llvmlite import binding

    triple, name = binding.get_process_triple(), os.environ.get("GRAPHCELL_CPU")
    features = frozenset(feature for feature, on in binding.get_host_cpu_features().items() if on)
    if name:
        features = _named_features(name, triple, features)
    return Target(triple, name or binding.get_host_cpu_name(), features, _threads(), _cache_bytes())


def _named_features(name: str, triple: str, available: frozenset[str]) -> frozenset[str]:
    known = _NAMED.get(triple.partition("-")[0], _NAMED["other"])
    if name not in known:
        raise ValueError(f"GRAPHCELL_CPU={name!r} is not a known target here. Use one of {', '.join(known)}.")
    if missing := known[name] - available:
        raise ValueError(
            f"This machine cannot run code for GRAPHCELL_CPU={name!r}: it lacks {', '.join(sorted(missing))}."
        )
    return known[name]


def _threads() -> int:
    setting = os.environ.get("GRAPHCELL_NUM_THREADS")
    if not setting:
        return min(usable_cores(), _MOST_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= _MOST_THREADS):
        raise ValueError(
            f"GRAPHCELL_NUM_THREADS must be a number from 1 to {_MOST_THREADS}, got {setting!r}."
        )
    return int(setting)


def usable_cores() -> int:
    """The physical cores that this process may run on, within its container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({_read(siblings.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)})
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(cores, ceil_div(int(quota), int(period))) if quota.isdecimal() else cores


def _cache_bytes() -> int:
    size = _read("/sys/devices/system/cpu/cpu0/cache/index2/size").removesuffix("K")
    return min(max(int(size), 256), 2048) << 10 if size.isdecimal() else Target.cache_bytes


def _read(path: str) -> str:
    try:
        return pathlib.Path(path).read_text().strip()
    except OSError:
        return ""
