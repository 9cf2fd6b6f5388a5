"""Steering on three real kubelets with default settings, on the study's machine."""

import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.report import Report
from tests.lab import objects
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.machine import STUDY, STUDY_KUBELET
from tests.lab.steering import SPACERS, run_bursts
from tests.support.programs import wait_for

BURSTS, BINDS, BACKLOG = 30, 100, 36


def bind_seconds(cluster: Cluster, cpus: int) -> list[float]:
    """From a pod's creation until its binding shows in a watch, one pod at a time."""
    api, seconds = cluster.api, []
    bindings = api.watch(
        "/api/v1/pods?watch=true&fieldSelector=spec.nodeName!%3D&resourceVersion=0"
    )
    for n in range(BINDS):
        name, began = f"timed-{cpus}-{n}", time.perf_counter()
        api.create(objects.pod(name, cpus))
        next(line for line in bindings if f'"name":"{name}"'.encode() in line)
        seconds.append(time.perf_counter() - began)
        wait_for(lambda: not api.pods(SPACERS), every=0.02)
        api.delete_pod(name)
    bindings.close()
    cluster.clear()
    return seconds


def pods_per_second(cluster: Cluster) -> tuple[float, int]:
    """A backlog, until kubelets have recorded all of it; and how many of it were steered."""
    began = time.perf_counter()
    pods = cluster.api.create_all([objects.pod(f"b{n}", (2, 4)[n % 2]) for n in range(BACKLOG)])
    uids, machines = {pod["metadata"]["uid"] for pod in pods}, cluster.machines.values()
    wait_for(lambda: uids <= {uid for machine in machines for uid in machine.cpusets()}, every=0.02)
    rate = BACKLOG / (time.perf_counter() - began)
    notes = (pod["metadata"].get("annotations", {}) for pod in cluster.api.pods().values())
    steered = sum("numafit/spacer-cpus" in each for each in notes)
    cluster.clear()
    return rate, steered


def measure(report: Report, steer: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        cluster = Cluster(plane, steer)
        cluster.add_machines(["a", "b", "c"], topology=STUDY, settings=STUDY_KUBELET)
        cluster.start({"qps": 1000, "burst": 1000})
        tally = run_bursts(cluster, BURSTS, kill_in=BURSTS // 2 if steer else None)
        rate, steered = median(pods_per_second(cluster) for _ in range(3))
        if not steer:
            report.note(f"without steering: {tally}; {rate:.1f} pods/s")
            return
        # On an empty node, 2 CPUs are aligned as they come, and 4 need a spacer.
        plain, behind_spacer = bind_seconds(cluster, 2), bind_seconds(cluster, 4)
    report.at_most("split", 100 * tally.split / tally.placed, 3, "%", str(tally))
    report.at_most("rejected", tally.rejected, 0, "")
    added = [1000 * (seconds - median(plain)) for seconds in behind_spacer]
    detail = f"median {median(added):.0f} ms, on top of {median(plain) * 1000:.0f} ms"
    report.at_most(
        "added by a spacer, 95th percentile", quantiles(added, n=20)[-1], 250, " ms", detail
    )
    report.note(f"with steering: {rate:.1f} pods/s, {steered} of {BACKLOG} steered")


def main() -> None:
    report = Report(f"Steering: {BURSTS} bursts with deletions, and a kill -9 of the extender")
    for steer in (True, False):
        measure(report, steer)
    report.finish()


if __name__ == "__main__":
    main()
