"""`milan`'s pods in bursts, on real kubelets. The test and the benchmark both run this."""

import random
from dataclasses import dataclass

from benchmarks.scenarios import FLEETS
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.simulation.workload import arrivals
from tests.lab import objects
from tests.lab.machine import MILAN
from tests.support.programs import wait_for

BURST = 15
STOCK_SCHEDULER = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "leaderElection": {"leaderElect": False},
}


@dataclass
class Tally:
    placed: int = 0
    split: int = 0
    rejected: int = 0
    exact: int = 0
    wrong: int = 0


def run_bursts(cluster, pods, scheduler, seed=1, deleting_during=False):
    """A pod is deleted once the scenario's clock has passed its end."""
    fleet, tally, ends = FLEETS["milan"], Tally(), {}
    capacity = len(cluster.machines) * (len(MILAN.cpus) - 2)
    stream = list(arrivals(random.Random(seed), fleet.weight_by_size, fleet.load * capacity, pods))
    before = cluster.report()["predictions"]
    for start in range(0, pods, BURST):
        burst = {f"p{start + n}": pod for n, pod in enumerate(stream[start : start + BURST])}
        due = [name for name, end in ends.items() if end <= stream[start + len(burst) - 1].at]
        if not deleting_during:
            _delete_and_settle(cluster, due)
        for index, (name, pod) in enumerate(burst.items()):
            cluster.api.create(
                objects.pod(name, pod.cpus, f"{pod.memory_gib}Gi", schedulerName=scheduler)
            )
            for old in due[index :: len(burst)] if deleting_during else ():
                cluster.api.delete_pod(old)
        ends = {name: end for name, end in ends.items() if name not in due}
        for name, pod in wait_for(lambda burst=burst: _answered(cluster, burst), 120, 0.2).items():
            if pod["status"]["phase"] == "Running":
                tally.placed += 1
                tally.split += not score(MILAN, CpuSet.parse(cluster.cpus_of(pod))).aligned
                ends[name] = burst[name].at + burst[name].runs_for
            else:
                tally.rejected += pod["status"]["phase"] == "Failed"
                cluster.api.delete_pod(name)
        wait_for(lambda: not any(node["in_flight"] for node in cluster.report()["nodes"]))
    after = cluster.report()["predictions"]
    tally.exact, tally.wrong = (after[key] - before[key] for key in ("exact", "wrong"))
    cluster.clear()
    _delete_and_settle(cluster, [])
    return tally


def _delete_and_settle(cluster, names):
    for name in names:
        cluster.api.delete_pod(name)

    def kubelets_agree():
        live = {pod["metadata"]["uid"] for pod in cluster.api.pods().values()}
        return all(machine.cpusets().keys() <= live for machine in cluster.machines.values())

    wait_for(kubelets_agree, every=0.2)


def _answered(cluster, names):
    """Each runs, has been rejected, or fits nowhere."""
    pods = cluster.api.pods()

    def is_answered(pod):
        fits_nowhere = "nodes are available" in objects.why_pending(pod) and not objects.node_of(
            pod
        )
        return pod["status"]["phase"] != "Pending" or fits_nowhere

    return all(is_answered(pods[name]) for name in names) and {name: pods[name] for name in names}
