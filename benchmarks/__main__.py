"""Run graphcell beside its peers, check that they agree, and print each peer's figure divided by ours."""

import argparse
import json
import os
import re
import sys
from typing import Any

from benchmarks import report
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.harness import in_fresh_process
from benchmarks.peak import peak_gflops
from benchmarks.processes import OUTPUT
from benchmarks.sections import SECTIONS, Options
from benchmarks.workloads import WORKLOADS

# Their contenders run one after another, so a run without some peer keeps that peer's last figure.
_BY_COLUMN = ("first_call", "memory", "attention")


def _parse() -> argparse.Namespace:
    cores, peers = len(os.sched_getaffinity(0)), [name for name in CONTENDERS if name != OURS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="default: all that a section is about")
    add("--list", action="store_true", help="describe the workloads and sections, and stop")
    add("--sections", nargs="*", choices=[*SECTIONS, "all"], default=["speed"], help="default: speed")
    add("--peers", nargs="*", choices=peers, help="default: all that a section is about")
    add("--rounds", type=int, default=5, help="turns per contender (default: %(default)s)")
    add("--threads", type=int, default=cores, help="for every contender (default: %(default)s)")
    add("--timeout", type=float, default=300, help="seconds for one to compile (default: %(default)s)")
    add(
        "--results", default=OUTPUT / "results.json", metavar="FILE", help="where rows are saved as they come"
    )
    add("--publish", action="store_true", help="then rewrite docs/performance.md from all the saved rows")
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1 or options.timeout <= 0:
        parser.error("--rounds and --threads must be at least 1, and --timeout above 0")
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}. The workloads are {', '.join(WORKLOADS)}.")
    return options


def _machine(threads: int) -> dict[str, Any]:
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        model = re.search(r"model name\s*:\s*(.*)", file.read())
    return {
        "processor": model[1] if model else os.uname().machine,
        "threads": threads,
        "peak": in_fresh_process(peak_gflops, threads),
    }


def _load(path: str) -> dict[str, Any]:
    if not os.path.exists(path):
        return {"versions": {}, "sections": {}}
    with open(path, encoding="utf-8") as file:
        return json.load(file)


def _save(path: str, results: dict[str, Any]) -> None:
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with open(f"{path}.partial", "w", encoding="utf-8") as file:
        json.dump(results, file, indent=1)
    os.replace(file.name, path)


def main() -> int:
    given = _parse()
    if given.list:
        print("Workloads:", *[f"  {name:<14}{each.title}" for name, each in WORKLOADS.items()], sep="\n")
        print("Sections:", *[f"  {name:<14}{each.__doc__}" for name, each in SECTIONS.items()], sep="\n")
        return 0
    results, status = _load(given.results), 0
    options = Options(
        given.names, given.peers, given.threads, given.rounds, given.timeout, results["versions"]
    )
    for section in SECTIONS if "all" in given.sections else given.sections:
        if section == "speed":
            results["machine"] = _machine(given.threads)
        rows = {}
        for name, row in SECTIONS[section](options):
            saved = results["sections"].setdefault(section, {})
            rows[name] = saved[name] = saved.get(name, {}) | row if section in _BY_COLUMN else row
            _save(given.results, results)
            print(f"{section}: {report.line(section, name, row)}", file=sys.stderr, flush=True)
            problems = {column: found for column, found in row.items() if isinstance(found, str)}
            for column, problem in problems.items():
                print(f"  {column} {problem}", file=sys.stderr)
                status |= column not in CONTENDERS or column == OURS or problem.startswith("disagrees")
        print(f"\n{report.table(section, rows, results)}\n", flush=True)
    if given.publish:
        report.publish(results)
    return status


if __name__ == "__main__":
    sys.exit(main())
