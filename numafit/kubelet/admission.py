"""Admitting a pod: the CPUs of each container, or kubelet's reason to reject it."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.kube.request import ContainerRequest, PodRequest, pod_of
from numafit.kubelet.affinity import Nodes, choose_affinity, sockets_of
from numafit.kubelet.effort import Effort, TooManySubsets
from numafit.kubelet.free import Allocation, FreeResources
from numafit.kubelet.memory import after_taking, memory_needs, nodes_with
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet

# Kubelet's own words, as they appear in a pod's `status.reason`.
NO_AFFINITY = "TopologyAffinityError"
SMT_MISALIGNED = "SMTAlignmentError"
TOO_FEW_CPUS = "UnexpectedAdmissionError"
OUT_OF_CPU = "OutOfcpu"
REJECTIONS = (NO_AFFINITY, SMT_MISALIGNED, TOO_FEW_CPUS, OUT_OF_CPU)


class Prediction(Struct, frozen=True, gc=False):
    free: FreeResources  # what the pod after it would meet
    containers: dict[str, CpuSet | None]  # None is the shared pool; empty if rejected
    cpus: CpuSet  # of its sidecars and app containers: the placement that is scored
    approximate: tuple[str, ...] = ()  # why, if it is
    rejected: str | None = None
    message: str | None = None  # the rejection, for people
    certain: bool = True  # False for a rejection that what we cannot see might avert

    @property
    def allocation(self) -> Allocation:
        return Allocation(CpuSet.union(cpus for cpus in self.containers.values() if cpus))


class _Rejected(Exception):
    """Its arguments are kubelet's reason and a message."""


def predict(
    model: KubeletModel, room: FreeResources, pod: PodRequest, spare_millicpus: int | None = None
) -> Prediction:
    """`spare_millicpus` is allocatable less other pods' requests, where that is known."""
    doubts = _doubts(model, pod)
    try:
        try:
            admitted = _Admission(model, room, pod)
        except TooManySubsets:
            model = model.without_searches()
            doubts += ("kubelet would weigh too many sets of NUMA nodes to follow",)
            admitted = _Admission(model, room, pod)
        if spare_millicpus is not None and pod.millicpus > spare_millicpus:
            asked, spare = pod.millicpus / 1000, max(0, spare_millicpus) / 1000
            raise _Rejected(OUT_OF_CPU, f"it requests {asked:g} CPUs and {spare:g} are unrequested")
    except _Rejected as rejection:
        reason, message = rejection.args
        certain = not doubts or reason != NO_AFFINITY or _refuses_a_part(model, room, pod)
        return Prediction(room, {}, CpuSet(), doubts, reason, message, certain)
    after = FreeResources(CpuSet(admitted.free), admitted.memory)
    return Prediction(after, admitted.containers, CpuSet(admitted.running), doubts)


def _doubts(model: KubeletModel, pod: PodRequest) -> tuple[str, ...]:
    if pod.pod_level and "PodLevelResourceManagers" in model.settings.feature_gates:
        return ("with PodLevelResourceManagers, kubelet may pin pod-level resources",)
    return model.doubts(pod.size) if model.pins and not pod.why_shared else ()


def _refuses_a_part(model: KubeletModel, room: FreeResources, pod: PodRequest) -> bool:
    """Whether the refusal stands wherever the pod's earlier containers are put."""
    if model.pod_scope or len(pod.containers) == 1:
        return True
    return any(predict(model, room, pod_of([part])).rejected for part in set(pod.containers))


class _Admission:
    """One pod's way through the topology manager and the CPU manager, a container at a time."""

    def __init__(self, model: KubeletModel, room: FreeResources, pod: PodRequest) -> None:
        self.model, self.effort = model, Effort()
        self.free, self.reusable, self.running = room.cpus.mask, 0, 0
        self.memory = room.memory
        self.containers: dict[str, CpuSet | None] = {}
        aligned = model.has_affinity and not pod.why_shared
        nodes = None
        if aligned and model.pod_scope:
            nodes = self._affinity(pod.exclusive_cpus if model.pins else 0, pod.containers)
        for container in pod.containers:
            count = pod.exclusive(container) if model.pins else 0
            if aligned and not model.pod_scope:
                nodes = self._affinity(count, [container])
            self.containers[container.name] = self._pin(container, count, nodes) if count else None

    def _affinity(self, count: int, containers: Sequence[ContainerRequest]) -> Nodes | None:
        memory = self.memory if self.model.aligns_memory else None
        if not count and memory is None:
            return None
        needs = memory_needs(containers) if memory else {}
        eligible = nodes_with(memory, needs) if memory else None
        pool, reusable = self.free | self.reusable, self.reusable if count else 0
        nodes = choose_affinity(self.model, pool, reusable, count, self.effort, eligible)
        if nodes is None:
            policy = self.model.settings.topology_manager_policy
            what = f"{count} CPUs" + (" and their memory" if memory else "")
            raise _Rejected(NO_AFFINITY, f"{policy} finds no NUMA placement for {what}")
        # Later containers reuse the memory of an init container.
        if memory and containers[-1].kind != "init":
            self.memory = after_taking(memory, nodes or memory, needs)
        return nodes

    def _pin(self, container: ContainerRequest, count: int, nodes: Nodes | None) -> CpuSet:
        model, pool = self.model, self.free | self.reusable
        if model.full_cores:
            self._check_whole_cores(count)
        if pool.bit_count() < count:
            raise _Rejected(TOO_FEW_CPUS, f"it needs {count} CPUs and {pool.bit_count()} are free")
        taken = 0
        if nodes:
            machine = model.machine
            units = sockets_of(machine, nodes) if model.by_socket else map(machine.numa.get, nodes)
            near = pool & sum(filter(None, units))
            taken = model.pick(near, min(count, near.bit_count()), self.effort) if near else 0
        if missing := count - taken.bit_count():
            taken |= model.pick(pool & ~taken, missing, self.effort)
        self.free &= ~taken
        if container.kind == "init":
            self.reusable |= taken
        else:
            self.reusable &= ~taken
            self.running |= taken
        return CpuSet(taken)

    def _check_whole_cores(self, count: int) -> None:
        threads = self.model.machine.threads
        if count % threads:
            raise _Rejected(
                SMT_MISALIGNED, f"{count} CPUs are not whole cores of {threads} threads"
            )
        usable = (self.free & ~self.model.reserved_cores).bit_count()
        if count > usable:
            raise _Rejected(SMT_MISALIGNED, f"it needs {count} CPUs and whole cores have {usable}")
