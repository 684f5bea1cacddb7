"""How long checking and planning take. There is no peer, so each figure stands beside its target.

Run `python -m benchmarks.parallel_planning`. Each GPT is planned in a fresh process.
"""

import argparse
import resource
import time

import graphcell as gc
from benchmarks import gpt
from benchmarks.harness import in_fresh_process
from graphcell import context, nn, ops
from graphcell.common.api import _cell_graph_executor
from graphcell.parallel import plan

DEVICES, BATCH, LENGTH = 1024, 1024, 2048
TARGETS = {"check": 20, "auto": 60, "auto in 80 GiB": 60}  # seconds, for 96 layers


class Scan(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.matmul, self.cumsum = ops.MatMul().shard(((16, 1), (1, 1))), ops.CumSum().shard(((1, 16),))

    def construct(self, x, y):
        return self.cumsum(self.matmul(x, y), 0)


class Gradients(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.network = Scan()

    def construct(self, x, y):
        return ops.GradOperation(get_all=True)(self.network)(x, y)


def small_check() -> list[float]:
    """The seconds of each of 20 checks of a new net."""
    context.set_auto_parallel_context(device_num=16, parallel_mode="semi_auto_parallel")
    x, y = (gc.Tensor(shape=shape, dtype=gc.float32) for shape in [(128, 32), (32, 64)])
    times = []
    for _ in range(20):
        net, start = Gradients().set_auto_parallel().set_train(), time.perf_counter()
        _cell_graph_executor.compile(net, x, y)
        times.append(time.perf_counter() - start)
    return times


def large_model(task: str, layers: int) -> tuple[float, float, float, float, str]:
    """Billions of parameters, seconds by the clock and on the CPU, the process's peak MiB, and the plan."""
    net = gpt.GPT(layers, width=12288, heads=96, length=LENGTH, vocabulary=51200)
    step, batch = gpt.training_step(net), BATCH // 16 if task == "auto in 80 GiB" else BATCH
    inputs = [gc.Tensor(shape=shape, dtype=gc.int32) for shape in [(batch, LENGTH), (batch * LENGTH,)]]
    if task == "check":
        net.shard_megatron(DEVICES // 8, 8)
    start, cpu = time.perf_counter(), time.process_time()
    mode = "semi_auto_parallel" if task == "check" else "auto_parallel"
    found = plan(
        step, *inputs, devices=DEVICES, mode=mode, cluster="a100" if task == "auto in 80 GiB" else None
    )
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    billions = sum(weight.size for weight in net.trainable_params()) / 1e9
    return billions, seconds, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, repr(found)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.parallel_planning", description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[24, 48, 96])
    parser.add_argument("--tasks", nargs="+", choices=TARGETS, default=list(TARGETS))
    options = parser.parse_args()
    first, *rest = in_fresh_process(small_check)
    median = sorted(rest)[len(rest) // 2]
    print(f"Small check: {first * 1e3:.1f} ms at first, then {median * 1e3:.1f} ms (target: 50)")
    for task in options.tasks:
        print(f"{task}, {DEVICES} devices (targets at 96 layers: {TARGETS[task]} s, 2048 MiB)")
        for layers in options.layers:
            billions, seconds, cpu, memory, found = in_fresh_process(large_model, task, layers)
            print(f"  {layers} layers, {billions:.0f}e9: {seconds:.1f} s (CPU {cpu:.1f}), {memory:.0f} MiB")
            print(f"    {found}", flush=True)


if __name__ == "__main__":
    main()
