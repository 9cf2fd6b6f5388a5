"""Bursts that fill a fleet of real kubelets whose devices and huge pages lie unevenly."""

import http.client
import json
import random
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from tests.lab import objects
from tests.lab.machine import MEMORY_MANAGER, STUDY, STUDY_KUBELET
from tests.support.programs import wait_for

VF, GPU, PAGES = "example.com/vf", "example.com/gpu", "hugepages-1Gi"
SETTINGS = STUDY_KUBELET | MEMORY_MANAGER | {"topologyManagerPolicy": "single-numa-node"}
# For each kind of node: VFs, GPUs and 1Gi pages on NUMA nodes 0 and 1.
LAYOUTS = (
    ((0, 8), (3, 1), (16, 16)),
    ((6, 2), (1, 3), (8, 24)),
    ((8, 0), (0, 4), (24, 8)),
    ((3, 5), (2, 2), (4, 28)),
)
PODS_PER_NODE = 12  # in one burst; more than fit


@dataclass
class Tally:
    placed: int = 0
    pending: int = 0
    split: int = 0
    rejected: Counter = field(default_factory=Counter)  # by kubelet's reason, spacers included
    exact: int = 0
    wrong: int = 0


def add_fleet(cluster, count, settings=SETTINGS):
    for number in range(count):
        vfs, gpus, pages = LAYOUTS[number % len(LAYOUTS)]
        devices = {VF: _devices("vf", vfs), GPU: _devices("gpu", gpus)}
        cluster.add_machines(
            [f"node-{number}"], topology=STUDY, settings=settings, hugepages=pages, devices=devices
        )

    def offers_devices(name):
        allocatable = cluster.api.get(f"/api/v1/nodes/{name}")["status"]["allocatable"]
        return all(allocatable.get(resource, "0") != "0" for resource in (VF, GPU))

    wait_for(lambda: all(map(offers_devices, cluster.machines)), 120, 0.3)


def _devices(kind, counts):
    return {f"{kind}{node}-{n}": [node] for node, count in enumerate(counts) for n in range(count)}


def pod_with(name, cpu, memory="4Gi", extra=None, **spec):
    pod = objects.pod(name, cpu, memory, **spec)
    amounts = pod["spec"]["containers"][0]["resources"]["limits"]  # shared with its requests
    amounts |= {resource: str(amount) for resource, amount in (extra or {}).items()}
    return pod


def _random_pod(rng, name, scheduler):
    def pod(cpu, memory="4Gi", extra=None):
        return pod_with(name, cpu, memory, extra, schedulerName=scheduler)

    kind = rng.choice(["dpdk", "dpdk", "trainer", "database", "compute", "cache", "burstable"])
    if kind == "dpdk":
        return pod(rng.choice([2, 4, 6]), extra={VF: rng.randint(1, 3), PAGES: "4Gi"})
    if kind == "trainer":
        trainer = pod(rng.choice([4, 8]), "32Gi", {GPU: rng.randint(1, 2), VF: 1})
        (app,) = trainer["spec"]["containers"]
        if rng.random() < 0.5:
            trainer["spec"]["initContainers"] = [app | {"name": "init", "command": ["true"]}]
        return trainer
    if kind == "database":
        return pod(rng.choice([4, 8]), "64Gi", {PAGES: rng.choice(["6Gi", "12Gi"])})
    if kind == "compute":
        return pod(rng.choice([3, 4, 8, 12]))
    if kind == "cache":
        return pod("500m", rng.choice(["90Gi", "140Gi"]))
    burstable = pod("500m", extra={GPU: 2})
    burstable["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "100m"}
    return burstable


def run_bursts(cluster, bursts, scheduler, seed=1):
    """Each pod stays for one or two bursts. Those that find no node are withdrawn."""
    rng, tally, ends = random.Random(seed), Tally(), {}
    before = cluster.report()["predictions"]
    with _counting_rejections(cluster.api, tally.rejected):
        for number in range(bursts):
            names = [f"p{number}-{n}" for n in range(PODS_PER_NODE * len(cluster.machines))]
            ends |= {name: number + rng.randint(1, 2) for name in names}
            for name in names:
                cluster.api.create(_random_pod(rng, name, scheduler))
            pods = _settled(cluster, names)
            unplaced = [name for name in names if pods[name]["status"]["phase"] != "Running"]
            for pod in (pods[name] for name in names if name not in unplaced):
                cpus = cluster.machines[objects.node_of(pod)].cpusets().get(pod["metadata"]["uid"])
                tally.placed += 1
                tally.split += bool(cpus) and not score(STUDY, CpuSet.parse(cpus["app"])).aligned
            tally.pending += sum(not objects.node_of(pods[name]) for name in unplaced)
            due = [name for name, end in ends.items() if end <= number + 1 and name not in unplaced]
            for name in (*unplaced, *due):
                cluster.api.delete_pod(name)
                del ends[name]
            _wait_for_kubelets(cluster)
    after = cluster.report()["predictions"]
    tally.exact, tally.wrong = (after[key] - before[key] for key in ("exact", "wrong"))
    cluster.clear()
    _wait_for_kubelets(cluster)
    return tally


def _settled(cluster, names):
    """Each pod runs, was rejected or fits nowhere, and nothing has moved since the last look."""
    last = {}

    def look():
        pods, report = cluster.api.pods(), cluster.report()
        states = {
            name: (pods[name]["status"]["phase"], objects.node_of(pods[name])) for name in names
        }
        is_steady = states == last
        last.update(states)
        are_answered = all(
            phase != "Pending"
            or (not node and "nodes are available" in objects.why_pending(pods[name]))
            for name, (phase, node) in states.items()
        )
        is_idle = not (report["reservations"] or any(n["in_flight"] for n in report["nodes"]))
        return is_steady and are_answered and is_idle and pods

    return wait_for(look, 180, 1.0)


def _wait_for_kubelets(cluster):
    def have_noticed():
        live = {pod["metadata"]["uid"] for pod in cluster.api.pods().values()}
        return all(machine.cpusets().keys() <= live for machine in cluster.machines.values())

    wait_for(have_noticed, every=0.2)


@contextmanager
def _counting_rejections(api, counts):
    """By a watch on every namespace, since a rejected spacer is deleted at once."""
    reasons = {}
    # Bookmarks keep a watch that finds nothing from timing out.
    query = "watch=1&resourceVersion=0&allowWatchBookmarks=1&fieldSelector=status.phase%3DFailed"
    events = api.watch(f"/api/v1/pods?{query}")

    def follow():
        with suppress(OSError, ValueError, http.client.HTTPException):
            for line in events:
                if (event := json.loads(line))["type"] != "BOOKMARK":
                    pod = event["object"]
                    reasons[pod["metadata"]["uid"]] = pod["status"].get("reason")

    connection = socket.fromfd(events.fileno(), socket.AF_INET, socket.SOCK_STREAM)
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
        assert thread.is_alive(), "the watch ended early, so rejections went uncounted"
    finally:
        with connection:
            connection.shutdown(socket.SHUT_RDWR)
        thread.join()
        counts.update(filter(None, reasons.values()))
