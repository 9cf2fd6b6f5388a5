"""Our rule on the six scenarios: `python -m benchmarks.bench_simulation [SEED...]`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from benchmarks.report import Report
from benchmarks.scenarios import FLEETS, scenario
from numafit.inputs.scenario import parse_scenario
from numafit.simulation.policies import DEFAULT, OURS
from numafit.simulation.run import simulate
from tests.support.programs import NUMAFIT


def quality(report: Report, name: str, seeds: list[int]) -> None:
    scenarios = [parse_scenario(scenario(name, seed))[0] for seed in seeds]
    ours, stock = (
        [simulate(one, policy).summary for one in scenarios] for policy in (OURS, DEFAULT)
    )
    split, theirs = (100 * mean(s.split_ratio for s in side) for side in (ours, stock))
    nodes, their_nodes = (mean(s.mean_nodes_in_use for s in side) for side in (ours, stock))
    detail = f"on {nodes:.1f} nodes; {DEFAULT} {theirs:.1f}% on {their_nodes:.1f}"
    report.at_most(f"{name}, split", split, 100 * FLEETS[name].most_split, "%", detail)
    report.at_most("    rejected", sum(s.rejected for s in ours), 0, "")
    report.at_most("    unplaced", 100 * mean(s.unplaced / s.pods for s in ours), 0.5, "%")
    report.at_most(
        "    largest unplaced", 100 * mean(s.largest_unplaced_ratio for s in ours), 2, "%"
    )
    if name == "milan-uncore":
        report.at_most("    nodes in use", nodes, 43, "")


def command_seconds(document: object, policy: str, times: int = 3) -> float:
    """A new process each time, so that no cache is warm."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "scenario.json")).write_text(json.dumps(document))
        durations = []
        for _ in range(times):
            began = time.perf_counter()
            command = [*NUMAFIT, "simulate", path, "--json", "--policy", policy]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            durations.append(time.perf_counter() - began)
    return min(durations)


def main() -> None:
    seeds = [int(seed) for seed in sys.argv[1:]] or [
        11,
        12,
        13,
        14,
        15,
    ]  # not those it was tuned on
    report = Report(f"Simulation: means of seeds {', '.join(map(str, seeds))}")
    for name in FLEETS:
        quality(report, name, seeds)
    ours, stock = (
        command_seconds(scenario("milan", seeds[0]), policy) for policy in (OURS, DEFAULT)
    )
    report.at_most(f"time for milan, to {DEFAULT}", ours / stock, 10, "×", f"{ours:.1f} s")
    tenfold = command_seconds(scenario("milan", seeds[0], pods=40_000, nodes=500), OURS, times=1)
    report.at_most("time for ten times the nodes and pods", tenfold / ours, 100, "×")
    report.finish()


if __name__ == "__main__":
    main()
