"""Profile graphcell on workloads, in this process."""

import argparse
import time

import graphcell as gc
from benchmarks.contenders import run_cells
from benchmarks.harness import median_call
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.profile", description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--size", type=int, help="of the batch")
    parser.add_argument("--rows", type=int, default=25, help="of the table (default: %(default)s)")
    parser.add_argument("--in-order", action="store_true", help="list the kernels as they run")
    parser.add_argument("--trace", metavar="FILE", help="write a Chrome trace")
    options = parser.parse_args()
    for workload in map(WORKLOADS.get, options.names):
        step = run_cells.build(workload, "graphcell").call
        inputs = [gc.Tensor(array) for array in workload.batches(options.size or workload.size)[0]]
        start, report = time.perf_counter(), gc.explain(step, *inputs)
        first_call = time.perf_counter() - start
        median = median_call(lambda: step(*inputs))  # noqa: B023
        print(f"{workload.name}: {median * 1e3:.4g} ms; first call {first_call:.2f} s; ", end="")
        print(f"arena {report.arena_bytes / 2**20:.1f} MiB")
        print(gc.profile(step, *inputs, trace=options.trace).table(options.rows, in_order=options.in_order))


if __name__ == "__main__":
    main()
