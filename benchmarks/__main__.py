"""Run graphcell beside its peers, check that they agree, and print each peer's figure divided by ours."""

import argparse
import importlib
import importlib.metadata
import os
import pkgutil
import sys

_THREAD_SETTINGS = ("GRAPHCELL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def main() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all of them")
    parser.add_argument("--list", action="store_true", help="describe the workloads and stop")
    parser.add_argument("--rounds", type=int, default=7, help="turns per contender (default: %(default)s)")
    parser.add_argument(
        "--threads", type=int, default=cores, help="for every contender (default: %(default)s)"
    )
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    # The libraries read these as they load, so nothing that loads one is imported before here.
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(options.threads)))
    from benchmarks import workloads
    from benchmarks.harness import OURS, WORKLOADS, Disagreement

    for module in pkgutil.iter_modules(workloads.__path__):
        importlib.import_module(f"{workloads.__name__}.{module.name}")
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}. The workloads are {', '.join(WORKLOADS)}.")

    if not options.list:
        print(_setting(options.threads))
    status = 0
    for name in options.names or WORKLOADS:
        print(f"{name}: {WORKLOADS[name].__doc__}", flush=True)
        if options.list:
            continue
        try:
            result = WORKLOADS[name](options.rounds)
        except Disagreement as error:
            print(f"  RESULTS DISAGREE: {error}")
            status = 1
            continue
        for contender, figure in result.figures.items():
            ratio = "" if contender == OURS else f"{figure / result.figures[OURS]:.2f}x"
            note = result.notes.get(contender, "")
            print(f"  {contender:<20}{_quantity(figure, result.unit):>12}{ratio:>9}   {note}".rstrip())
    return status


def _setting(threads: int) -> str:
    import llvmlite.binding
    import threadpoolctl

    cpu = os.environ.get("GRAPHCELL_CPU") or llvmlite.binding.get_host_cpu_name()
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("graphcell", "torch", "numpy")]
    versions += [
        f"{library['internal_api']} {library['version']}"
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    ]
    return (
        f"CPU {cpu}, {threads} thread(s); {', '.join(versions)}\nA ratio above 1 means graphcell is ahead.\n"
    )


def _quantity(figure: float, unit: str) -> str:
    if unit == "s" and figure < 1:
        figure, unit = (figure * 1e3, "ms") if figure >= 1e-4 else (figure * 1e6, "us")
    return f"{figure:.4g} {unit}"


if __name__ == "__main__":
    sys.exit(main())
