"""Compares the bytes that a plan predicts with those that the ranks hand to MPI in a real step.

python -m benchmarks.parallel_traffic [--processes 4]
"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

import numpy as np

import graphcell as gc
from graphcell import nn
from graphcell.parallel import current_job, launch, plan
from graphcell.parallel._cost_model_context import get_cost_model_context, set_cost_model_context

BATCH, WIDTH, HIDDEN = 64, 256, 1024
CASES: dict[str, dict[str, Any]] = {
    "Data parallel": {"mode": "semi_auto_parallel"},
    "Sharded optimizer": {"mode": "semi_auto_parallel", "enable_parallel_optimizer": True},
    "Tensor parallel": {"mode": "sharding_propagation"},
    "Auto, in 60% of the memory": {"mode": "auto_parallel"},
}


def measure(options: dict[str, Any]) -> tuple[int, int]:
    """The predicted and the counted bytes of this rank, in the second step."""
    job, mode = current_job(), options["mode"]
    net = nn.SequentialCell([nn.Dense(WIDTH, HIDDEN), nn.ReLU(), nn.Dense(HIDDEN, WIDTH)])
    if mode == "sharding_propagation":
        net[0].matmul.shard(((1, 1), (job.size, 1)))
        net[2].matmul.shard(((1, job.size), (1, job.size)))
    gc.reset_auto_parallel_context()
    gc.set_auto_parallel_context(
        parallel_mode="semi_auto_parallel" if mode == "semi_auto_parallel" else "auto_parallel",
        sharding_propagation=mode == "sharding_propagation",
        enable_parallel_optimizer=options.get("enable_parallel_optimizer", False),
    )
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))
    whole = gc.Tensor(shape=(BATCH, WIDTH), dtype=gc.float32)
    if mode == "auto_parallel":
        set_cost_model_context(device_memory_capacity=0.6 * plan(step, whole, whole, devices=1).peak_memory)
    limit = get_cost_model_context("device_memory_capacity")
    predicted = plan(
        step, whole, whole, devices=job.size, dataset_strategy="data_parallel", memory_limit=limit, **options
    ).bytes_moved

    x, y = np.random.default_rng(job.rank).normal(size=(2, BATCH // job.size, WIDTH)).astype(np.float32)
    step.set_auto_parallel()(x, y)
    before = job.bytes_sent
    step(x, y)
    return predicted, job.bytes_sent - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=4, choices=(2, 4, 8))
    ranks = launch(lambda: [measure(options) for options in CASES.values()], parser.parse_args().processes)
    print("| Plan | Predicted | Counted |\n|---|---|---|")
    for name, figures in zip(CASES, zip(*ranks)):
        predicted, counted = zip(*figures)
        print(f"| {name} | {predicted[0]:,} | {statistics.mean(counted):,} |")


if __name__ == "__main__":
    main()
