"""What variety, memory, devices and gangs add to a choice. In one process, by CPU time."""

import random
import time
from collections.abc import Callable
from statistics import median

from msgspec.structs import replace

from benchmarks.report import Report
from numafit.kube.request import PodRequest, container_of, pod_of, simple_pod
from numafit.kube.resources import Resources
from numafit.kubelet.device_manager import DevicePool
from numafit.kubelet.free import FreeResources
from numafit.kubelet.free_memory import FreeMemory
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import parse_settings
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.choice import choose
from numafit.scheduling.fleet import Fleet
from numafit.scheduling.gangs import Members, plan_gang
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.ranking import PendingPod
from tests.lab.machine import MILAN, MILAN_KUBELET

GIB, REPEATS, CHOICES = 1 << 30, 5, 600
SIX, SIXTY = [2, 4, 8, 12, 16, 24], list(range(1, 61))
HUGE, VF = "hugepages-1Gi", "example.com/vf"
RESERVED = CpuSet.parse("0,64")
MANAGED = {"topologyManagerPolicy": "single-numa-node", "memoryManagerPolicy": "Static"}

Pods = Callable[[random.Random], PodRequest]


def empty_node(name: str, is_managed: bool, max_spacer: int) -> NodeState:
    settings = parse_settings(MILAN_KUBELET | (MANAGED if is_managed else {}))
    free, allocatable = FreeResources(MILAN.cpus - RESERVED), Resources(126_000, 448 * GIB)
    if is_managed:
        memory = FreeMemory.idle({n: {"memory": 224 * GIB, HUGE: 32 * GIB} for n in (0, 1)})
        free = replace(free, memory=memory, devices=(DevicePool.of(VF, [[0]] * 4 + [[1]] * 12),))
        allocatable += Resources(devices=((VF, 16),), hugepages=((HUGE, 64 * GIB),))
    return NodeState(
        name=name,
        allocatable=allocatable,
        unrequested=allocatable,
        model=kubelet_model(MILAN, settings, RESERVED, None, is_managed),
        free=free,
        max_spacer=max_spacer,
    )


def of_sizes(sizes: list[int]) -> Pods:
    return lambda rng: simple_pod(rng.choice(sizes) * 1000, rng.randint(1, 16) * GIB)


def with_devices(rng: random.Random) -> PodRequest:
    amounts = {"cpu": rng.choice(SIX) * 1000, "memory": rng.randint(1, 16) * GIB}
    return pod_of([container_of("app", "app", amounts | {HUGE: 4 * GIB, VF: 2})])


def filled_fleet(
    rng: random.Random, nodes: int, pods: Pods, managed: float = 0, max_spacer: int = 0
) -> Fleet:
    """Every node in a state of its own, reached by pods coming and going."""
    fleet = Fleet(steers=max_spacer > 0)
    for index in range(nodes):
        node, running = empty_node(f"n{index}", rng.random() < managed, max_spacer), []
        for _ in range(rng.randint(0, 14)):
            if running and rng.random() < 0.3:
                node = node.release(*running.pop(rng.randrange(len(running))))
            elif node.fits(pod := pods(rng)):
                fleet.note_demand(pod.exclusive_cpus)
                admitted = node.admit(pod).settled()
                if not admitted.prediction.rejected:
                    node = admitted.node
                    running.append((pod, admitted.allocation))
        fleet.put(node)
    fleet.sort()
    return fleet


def choosing_seconds(fleet: Fleet, pods: list[PodRequest], lifetime: int) -> float:
    """With keeping the index. Each pod ends once `lifetime` more have come."""
    running, spent = [], 0.0
    for pod in pods:
        offered = {name for name, node in fleet.nodes.items() if node.fits(pod)}
        began = time.process_time()
        fleet.note_demand(pod.exclusive_cpus)
        if name := (choice := choose(fleet, PendingPod(pod), offered)).node:
            admitted = fleet.nodes[name].admit(pod, choice.spacer).settled()
            fleet.put(admitted.node)
            running.append((name, pod, admitted.allocation))
        if len(running) > lifetime:
            name, old, allocation = running.pop(0)
            fleet.put(fleet.nodes[name].release(old, allocation))
        spent += time.process_time() - began
    return spent


def milliseconds_a_choice(nodes: int, pods: Pods, managed: float = 0) -> float:
    def once(seed: str) -> float:
        rng = random.Random(seed)
        fleet = filled_fleet(rng, nodes, pods, managed)
        return choosing_seconds(fleet, [pods(rng) for _ in range(CHOICES)], 100) / CHOICES

    return 1000 * median(once(f"{nodes}/{managed}/{n}") for n in range(REPEATS))


def gang(report: Report, cpus: int, members: int = 256) -> None:
    pod, rounds = simple_pod(cpus * 1000, 8 * GIB), []
    for repeat in range(REPEATS):
        # Fleets of their own, so that neither finds the other's predictions in a cache.
        whole, singly = (
            filled_fleet(random.Random(f"{cpus}/{repeat}/{n}"), 1000, of_sizes(SIX), max_spacer=64)
            for n in range(2)
        )
        began = time.process_time()
        plan = plan_gang(whole.nodes, [Members(pod, members, set(whole.nodes))])
        for place in plan.places:
            whole.put(whole.nodes[place.node].admit(pod, place.spacer).node)
        planning = time.process_time() - began
        assert plan.is_whole
        assert plan.worst.is_aligned
        rounds.append((planning, choosing_seconds(singly, [pod] * members, members)))
    planning, choosing = map(median, zip(*rounds, strict=True))
    what = f"planning {members} members of {cpus} CPUs on 1,000 nodes, to choosing for each"
    report.at_most(what, planning / choosing, 2, "×", f"{planning * 1000:.0f} ms")


def main() -> None:
    report = Report("Choosing")
    few, many = (milliseconds_a_choice(n, of_sizes(SIX)) for n in (400, 1000))
    report.note(f"6 sizes by CPUs alone: {few:.2f} ms on 400 nodes, {many:.2f} ms on 1,000")
    for what, cost, baseline in (
        ("60 sizes on 400 nodes", milliseconds_a_choice(400, of_sizes(SIXTY)), few),
        (
            "half of them with the memory manager",
            milliseconds_a_choice(400, of_sizes(SIX), 0.5),
            few,
        ),
        ("huge pages and two devices on 1,000", milliseconds_a_choice(1000, with_devices, 1), many),
    ):
        report.at_most(what, cost / baseline, 3, "×", f"{cost:.2f} ms")
    for cpus in (4, 20):
        gang(report, cpus)
    report.finish()


if __name__ == "__main__":
    main()
