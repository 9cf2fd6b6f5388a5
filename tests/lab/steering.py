"""Bursts of even sizes on the study's machines. The test and the benchmark both run this."""

import json
import random
from dataclasses import dataclass

from benchmarks.scenarios import EVEN
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from tests.lab import objects
from tests.lab.machine import STUDY
from tests.support.programs import fetch, wait_for

SPACERS = "numafit-spacers"
BURST, LOAD = 8, 0.75


@dataclass
class Tally:
    placed: int = 0
    split: int = 0
    steered: int = 0
    rejected: int = 0


def is_aligned(cluster, pod):
    return score(STUDY, CpuSet.parse(cluster.cpus_of(pod))).aligned


def metric(cluster, series):
    lines = fetch(f"{cluster.url}/metrics").decode().splitlines()
    return next((float(line.split()[-1]) for line in lines if line.startswith(f"{series} ")), 0)


def events_of(cluster, name, reason):
    events = cluster.api.get("/api/v1/namespaces/default/events")["items"]
    uid = cluster.api.pod(name)["metadata"]["uid"]
    return [
        e["message"] for e in events if (e["involvedObject"]["uid"], e["reason"]) == (uid, reason)
    ]


def run_bursts(cluster, bursts, seed=1, kill_in=None, racing=True):
    """Older pods are deleted before a burst or, if `racing`, between its pods.

    A pod that stays pending fails the run.
    """
    rng, tally, running = random.Random(seed), Tally(), {}
    capacity = LOAD * len(cluster.machines) * (len(STUDY.cpus) - 1)
    for burst in range(bursts):
        sizes = rng.choices(list(EVEN), list(EVEN.values()), k=BURST)
        new = {f"s{seed}-{burst}-{n}": size for n, size in enumerate(sizes)}
        leaving = []
        while running and sum(running.values()) + sum(sizes) > capacity:
            leaving.append(rng.choice(sorted(running)))
            del running[leaving[-1]]
        spacers = cluster.api.watch(
            f"/api/v1/namespaces/{SPACERS}/pods?watch=1&resourceVersion=0&timeoutSeconds=20"
        )
        while leaving and not racing:
            cluster.api.delete_pod(leaving.pop())
        for index, (name, size) in enumerate(new.items()):
            cluster.api.create(objects.pod(name, size))
            for old in leaving[index::BURST]:
                cluster.api.delete_pod(old)
        if burst == kill_in:
            assert json.loads(spacers.readline())["type"] == "ADDED"
            cluster.extender.kill()
            cluster.start_extender()
        spacers.close()
        for name, pod in _until_answered(cluster, new, running, rng).items():
            if pod["status"]["phase"] == "Running":
                running[name] = new[name]
                tally.placed += 1
                tally.split += not is_aligned(cluster, pod)
                tally.steered += "numafit/spacer-cpus" in pod["metadata"].get("annotations", {})
            else:
                tally.rejected += 1
    wait_for(lambda: not cluster.api.pods(SPACERS), 30)
    cluster.clear()
    return tally


def _until_answered(cluster, names, running, rng):
    def answered():
        pods = cluster.api.pods()
        pending = [pods[name] for name in names if pods[name]["status"]["phase"] == "Pending"]
        unbound = [pod for pod in pending if not objects.node_of(pod)]
        if running and unbound and all(_fits_no_node(cluster, pod, pods) for pod in unbound):
            victim = rng.choice(sorted(running))
            del running[victim]
            cluster.api.delete_pod(victim)
        return not pending and {name: pods[name] for name in names}

    return wait_for(answered, 90, every=0.1)


def _fits_no_node(cluster, pod, pods):
    def cpus(each):
        return int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"])

    requested = (
        sum(cpus(other) for other in pods.values() if objects.node_of(other) == node)
        for node in cluster.machines
    )
    return min(requested) + cpus(pod) > len(STUDY.cpus) - 1
