"""Which containers have CPUs of their own, by kubelet's record or, without one, by their looks."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from numafit.kubelet.records import CpuRecord
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.machine.score import score
from numafit.machine.topology import Topology
from numafit.observe.node import Container, Pod


def entry_of(record: CpuRecord | None, pod: Pod, container: Container) -> CpuSet | None:
    """The CPUs that kubelet says it gave the container."""
    if record is None:
        return None
    if container.id in record.entries:
        return record.entries[container.id].get(container.id)
    held = record.entries.get(pod.uid, {})
    if container.name is None:
        return container.cpus if container.cpus in held.values() else None
    return held.get(container.name)


class Pinning:
    """The judgement of one moment of one node."""

    def __init__(
        self,
        topology: Topology,
        pods: Sequence[Pod],
        record: CpuRecord | None,
        reserved: CpuSet | None,
    ) -> None:
        self._topology, self._reserved = topology, reserved
        self._record = record if record and record.policy == "static" else None
        self._holders = Counter(c.cpus for pod in pods for c in pod.containers if c.cpus)
        # Where containers hold every CPU between them, one of their sets is the shared pool.
        covered = CpuSet.union(self._holders) == topology.cpus
        first = CpuSet(1 << topology.cpus.lowest) if covered else NO_CPUS
        self._pool_mark = reserved or first

    def judged(self, pod: Pod) -> Pod:
        """The pod with its scores."""
        containers = tuple(self._judged(pod, container) for container in pod.containers)
        pinned = CpuSet.union(c.placement.cpus for c in containers if c.placement)
        placement = score(self._topology, pinned) if pinned else None
        return replace(pod, containers=containers, placement=placement)

    def _judged(self, pod: Pod, container: Container) -> Container:
        cpus = container.cpus
        if cpus is None:
            return container
        exclusive = self._is_exclusive(pod, container, cpus)
        remote = ratio = None
        if memory := container.memory_by_numa_node:
            local = self._topology.nodes_of(cpus)
            remote = sum(held.anon_bytes for node, held in memory.items() if node not in local)
            total = sum(held.anon_bytes for held in memory.values())
            ratio = round(remote / total, 4) if total else None
        return replace(
            container,
            exclusive=exclusive,
            placement=score(self._topology, cpus) if exclusive else None,
            remote_memory_bytes=remote,
            remote_memory_ratio=ratio,
        )

    def _is_exclusive(self, pod: Pod, container: Container, cpus: CpuSet) -> bool:
        record = self._record
        if record and (entry := entry_of(record, pod, container)):
            # The cgroup is the truth: whatever was promised, the shared pool is not exclusive.
            return cpus <= entry or not (record.shared_pool <= cpus or cpus & self._pool_mark)
        if pod.qos != "Guaranteed" or cpus == self._topology.cpus:
            return False
        if record:
            # A shared pool of any age holds the reserved CPUs, so a set without them is no pool.
            in_pool = self._reserved and self._reserved <= record.shared_pool
            return bool(in_pool) and not cpus & self._pool_mark and self._fits_quota(container)
        if container.cpu_limit is not None:
            return self._fits_quota(container)
        return self._holders[cpus] == 1 and not cpus & self._pool_mark

    @staticmethod
    def _fits_quota(container: Container) -> bool:
        return container.cpu_limit in (None, len(container.cpus or ()))


def has_other_allocator(pods: Sequence[Pod], record: CpuRecord | None) -> bool:
    """Whether containers are pinned to CPUs that kubelet did not give them."""
    return record is not None and any(
        container.placement
        and not container.placement.cpus <= (entry_of(record, pod, container) or NO_CPUS)
        for pod in pods
        for container in pod.containers
    )
