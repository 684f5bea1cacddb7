"""graphcell on a GPU beside PyTorch, eager and compiled, and cuBLAS: `python -m benchmarks.gpu`."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

import graphcell as gc
from benchmarks.contenders.cells import mlp
from benchmarks.gpt import GPT, training_step
from benchmarks.harness import OURS, race, require_agreement
from graphcell import Tensor, ops
from graphcell.backend.cuda.cublas import cublas
from graphcell.backend.cuda.device import device

COMPILED = "torch.compile"
Contenders = dict[str, Callable[[], Any]]


class Bench:
    """A rehearsal has tiny sizes and PyTorch on the CPU, so that it can run on the emulator."""

    def __init__(self, rehearsal: bool) -> None:
        self.rehearsal, self.gpu = rehearsal, device(0)
        self.torch_device = "cpu" if rehearsal else "cuda"
        self.rounds, self.calls = (1, 1) if rehearsal else (3, 20)
        kilohertz, bits = map(self.gpu.attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH"))
        self.peak_bandwidth = 2 * kilohertz * 1e3 * bits / 8  # two transfers in each cycle

    def size(self, real: int, small: int) -> int:
        return small if self.rehearsal else real

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.rehearsal else torch.compile(function, dynamic=False)

    def both(self, *arrays: np.ndarray) -> tuple[list[Tensor], list[torch.Tensor]]:
        return list(map(Tensor, arrays)), [torch.from_numpy(array).to(self.torch_device) for array in arrays]

    def seconds(self, contenders: Contenders, tolerance: float, checked: int = 1) -> dict[str, float]:
        """Of one call, in a run of calls that is waited for only at its end."""

        def on_host(x: Any) -> np.ndarray:
            return x.asnumpy().astype(np.float32) if isinstance(x, Tensor) else x.float().numpy(force=True)

        def run_of(call: Callable[[], Any]) -> Callable[[], int]:
            def run() -> int:
                for _ in range(self.calls):
                    call()
                with self.gpu:
                    self.gpu.synchronize()
                if not self.rehearsal:
                    torch.cuda.synchronize()
                return 0

            return run

        results = {name: [on_host(call()) for _ in range(checked)] for name, call in contenders.items()}
        require_agreement(results, tolerance)
        figures = race({name: run_of(call) for name, call in contenders.items()}, self.rounds)
        return {name: figure / self.calls for name, figure in figures.items()}


def report(title: str, seconds: dict[str, float], note: Callable[[float], str] = lambda _: "") -> None:
    print(title)
    for name, time in seconds.items():
        print(f"  {name:<26}{time * 1e3:>10.3f} ms{time / seconds[OURS]:>8.2f}x   {note(time)}".rstrip())


def verdict(target: str, is_met: bool) -> None:
    print(f"  target, {target}: {'met' if is_met else 'MISSED'}", flush=True)


def memory_bound(bench: Bench) -> None:
    shape = bench.size(32768, 8), bench.size(1024, 64)
    x, y = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    gelu, norm = ops.GeLU(), gc.nn.LayerNorm(shape[1:], epsilon=1e-5)
    kernels = {  # ours, PyTorch's, the arguments, and how many such arrays must cross the bus
        "gelu(x) * y + x": (
            lambda x, y: gelu(x) * y + x,
            lambda x, y: functional.gelu(x, approximate="tanh") * y + x,
            (x, y),
            3,
        ),
        "softmax": (lambda x: ops.softmax(x), lambda x: x.softmax(-1), (x,), 2),
        "layer norm": (norm, lambda x: functional.layer_norm(x, shape[1:]), (x,), 2),
        "sum of squares by row": (lambda x: (x * x).sum(1), lambda x: (x * x).sum(1), (x,), 1),
    }
    for name, (ours, theirs, arrays, count) in kernels.items():
        seconds = bench.seconds(contenders_for(bench, ours, theirs, arrays), 1e-4)
        at_peak = count * x.nbytes / bench.peak_bandwidth
        report(f"{name}, {shape}", seconds, lambda time, at_peak=at_peak: f"{at_peak / time:.0%} of peak")
        verdict("80% of peak bandwidth", at_peak / seconds[OURS] >= 0.8)


def contenders_for(bench: Bench, ours: Any, theirs: Any, arrays: tuple[np.ndarray, ...]) -> Contenders:
    mine, others = bench.both(*arrays)
    jitted, compiled = gc.jit(ours, strict=True), bench.compile(theirs)
    return {
        OURS: lambda: jitted(*mine),
        "PyTorch": lambda: theirs(*others),
        COMPILED: lambda: compiled(*others),
    }


def products(bench: Bench) -> None:
    side = bench.size(4096, 32)
    for dtype, tolerance in ((np.float32, 1e-4), (np.float16, 1e-2)):
        ours, theirs = bench.both(*np.random.default_rng(0).standard_normal((2, side, side)).astype(dtype))
        usual, own = (gc.jit(lambda a, b: a @ b, strict=True) for _ in range(2))
        with mock.patch.dict(os.environ, GRAPHCELL_CUBLAS="0"):
            own(*ours)
        contenders = {
            OURS: lambda f=usual, xs=ours: f(*xs),
            f"{OURS} without cuBLAS": lambda f=own, xs=ours: f(*xs),
            "cuBLAS (torch.mm)": lambda xs=theirs: torch.mm(*xs),
        }
        title = f"{side} x {side} product in {dtype.__name__}"
        report(title, bench.seconds(contenders, tolerance), lambda t: f"{2 * side**3 / t / 1e12:.1f} TFLOP/s")


def torch_mlp(weights: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    for layer in "02":
        x = functional.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"]).relu()
    return functional.linear(x, weights["4.weight"], weights["4.bias"])


def torch_gpt(
    weights: dict[str, torch.Tensor], tokens: torch.Tensor, layers: int, heads: int
) -> torch.Tensor:
    def dense(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], weights[f"{name}.gamma"], weights[f"{name}.beta"], 1e-7)

    table = weights["embedding.embedding_table"]
    x = functional.embedding(tokens, table) + weights["positions.embedding_table"]
    for block in (f"blocks.{number}" for number in range(layers)):
        h = norm(f"{block}.attention_norm", x)
        parts = [dense(f"{block}.{name}", h).unflatten(2, (heads, -1)) for name in ("query", "key", "value")]
        mixed = functional.scaled_dot_product_attention(*[p.transpose(1, 2) for p in parts], is_causal=True)
        x = x + dense(f"{block}.projection", mixed.transpose(1, 2).flatten(2))
        h = dense(f"{block}.expand", norm(f"{block}.mlp_norm", x))
        x = x + dense(f"{block}.contract", functional.gelu(h, approximate="tanh"))
    return functional.linear(norm("norm", x), table).flatten(0, 1)


def train(bench: Bench, title: str, net: gc.nn.Cell, forward: Any, *batch: np.ndarray) -> None:
    ours, (inputs, labels) = bench.both(*batch)

    def torch_step(wrap: Callable[..., Any]) -> Callable[[], torch.Tensor]:
        weights = {
            name: torch.tensor(parameter.asnumpy(), device=bench.torch_device, requires_grad=True)
            for name, parameter in net.parameters_and_names()
        }
        optimizer = torch.optim.Adam(weights.values(), fused=True)
        loss_of = wrap(lambda weights, x, y: functional.cross_entropy(forward(weights, x), y))

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss = loss_of(weights, inputs, labels)
            loss.backward()
            optimizer.step()
            return loss

        return step

    peers = {"PyTorch": torch_step(lambda function: function), COMPILED: torch_step(bench.compile)}
    step = training_step(net)
    seconds = bench.seconds({OURS: lambda: step(*ours), **peers}, 1e-2, checked=3)
    report(title, seconds)
    verdict(f"ahead of {COMPILED}", seconds[OURS] < seconds[COMPILED])


def training(bench: Bench) -> None:
    rng, rows = np.random.default_rng(0), bench.size(128, 2)
    batch = rng.standard_normal((rows, 784), np.float32), rng.integers(0, 10, rows)
    train(bench, f"training step of 784-512-512-10, batch {rows}", mlp(), torch_mlp, *batch)

    layers, width, heads, length, words, rows = map(
        bench.size, (4, 256, 4, 256, 4096, 16), (1, 16, 2, 8, 20, 2)
    )
    tokens = rng.integers(0, words, (rows, length + 1))
    train(
        bench,
        f"training step of a GPT of {layers} layers, width {width}, batch {rows} x {length}",
        GPT(layers, width, heads, length, words),
        lambda weights, tokens: torch_gpt(weights, tokens, layers, heads),
        *(tokens[:, :-1].copy(), tokens[:, 1:].flatten()),
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.parse_args()
    gc.set_context(device_target="GPU", strict=True)
    bench = Bench(rehearsal=device(0).cuda.is_emulated)
    if bench.rehearsal:
        print("A rehearsal on the emulator: these times say nothing about any GPU.")
    elif not torch.cuda.is_available():
        parser.error("this PyTorch cannot use a GPU. Install one of its CUDA builds.")
    library = "with" if cublas(bench.gpu) else "without"
    print(f"{bench.gpu.name}, {bench.peak_bandwidth / 1e9:.0f} GB/s, {library} cuBLAS")
    print(f"torch {torch.__version__}")
    print("A ratio above 1 means graphcell is ahead.\n")
    for workload in (memory_bound, products, training):
        workload(bench)
    return 0


if __name__ == "__main__":
    sys.exit(main())
