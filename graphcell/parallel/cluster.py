"""The machines that a plan is priced for."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real

from graphcell.ir.primitives.collectives import Axes, extent

GIB = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Equal hosts that hold consecutive ranks. Figures are for one device, in bytes and seconds."""

    devices_per_host: int = 8
    flops: float = 150e12
    memory: float = 80 * GIB
    intra_host_latency: float = 3e-6
    intra_host_bandwidth: float = 250e9
    inter_host_latency: float = 10e-6
    inter_host_bandwidth: float = 25e9

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kind = Integral if field.name == "devices_per_host" else Real
            if isinstance(value, bool) or not isinstance(value, kind):
                raise TypeError(f"A Cluster's {field.name} must be of type {field.type}, got {value!r}.")
            if not 0 <= float(value) < math.inf or (value == 0 and not field.name.endswith("latency")):
                raise ValueError(f"A Cluster's {field.name} must be positive and finite, got {value!r}.")

    @staticmethod
    def preset(name: str) -> Cluster:
        """A typical cluster, in round numbers: "a100", "h100", "pcie" or "cpu"."""
        if name not in _PRESETS:
            raise ValueError(f"There is no cluster preset {name!r}. The presets are {', '.join(_PRESETS)}.")
        return _PRESETS[name]


def price(cluster: Cluster, collective: str, group: Axes, devices: int) -> tuple[float, float]:
    """A collective's seconds of latency, and its seconds for each byte of one device's operand."""
    span = max(axis.stride * axis.size for axis in group)
    if devices <= cluster.devices_per_host or cluster.devices_per_host % span == 0:
        latency, bandwidth = cluster.intra_host_latency, cluster.intra_host_bandwidth
    else:
        latency, bandwidth = cluster.inter_host_latency, cluster.inter_host_bandwidth
    size = extent(group)
    rounds = math.ceil(math.log2(size)) * (2 if collective == "all_reduce" else 1)
    return rounds * latency, bytes_sent(collective, size, 1) / bandwidth


def bytes_sent(collective: str, size: int, operand: int) -> float:
    """What each of `size` devices sends, at the least, for an operand of so many bytes."""
    shares = {"all_reduce": 2, "all_gather": size, "reduce_scatter": 1, "all_to_all": 1}[collective]
    return shares * (size - 1) * operand / size


_PRESETS = {
    "a100": Cluster(),
    "h100": Cluster(flops=500e12, intra_host_bandwidth=400e9, inter_host_bandwidth=50e9),
    "pcie": Cluster(
        devices_per_host=4,
        flops=30e12,
        memory=24 * GIB,
        intra_host_latency=10e-6,
        intra_host_bandwidth=12e9,
        inter_host_latency=50e-6,
        inter_host_bandwidth=0.3e9,
    ),
    "cpu": Cluster(
        flops=100e9,
        memory=4 * GIB,
        intra_host_latency=1e-6,
        intra_host_bandwidth=5e9,
        inter_host_latency=50e-6,
        inter_host_bandwidth=0.15e9,
    ),
}
