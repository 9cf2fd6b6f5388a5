"""What the next pod would meet on a node."""

from collections.abc import Collection

from msgspec import Struct

from numafit.kubelet.records import CpuRecord, MemoryRecord
from numafit.machine.cpuset import NO_CPUS, CpuSet

FreeMemory = dict[int, dict[str, int]]  # NUMA node, then resource: bytes


class Allocation(Struct, frozen=True, gc=False):
    """What kubelet holds for one pod until it ends."""

    cpus: CpuSet = NO_CPUS  # with those that its init containers strand


class FreeResources(Struct, frozen=True, gc=False):
    cpus: CpuSet  # neither reserved nor held by a container
    memory: FreeMemory | None = None  # under the Static memory manager

    def released(self, allocation: Allocation) -> "FreeResources":
        return FreeResources(self.cpus | allocation.cpus, self.memory)


def free_from_records(
    cpus: CpuRecord,
    memory: MemoryRecord | None,
    reserved: CpuSet,
    ended: Collection[str] = (),
) -> FreeResources:
    """Kubelet purges the entries of `ended` pods, given by UID, before it admits another."""
    freed, held = 0, reserved.mask
    for uid, containers in cpus.entries.items():
        if uid in ended:
            freed |= CpuSet.union(containers.values()).mask
        else:
            held |= CpuSet.union(containers.values()).mask
    free = CpuSet((cpus.shared_pool.mask | freed) & ~held)
    return FreeResources(free, _free_memory(memory, ended) if memory else None)


def _free_memory(record: MemoryRecord, ended: Collection[str]) -> FreeMemory:
    free = {node: dict(amounts) for node, amounts in record.free.items()}
    for block in (block for uid in record.entries if uid in ended for block in record.entries[uid]):
        left = block.size_bytes
        for node in filter(free.__contains__, block.numa_nodes):
            now = free[node].get(block.resource, 0)
            in_use = record.allocatable.get(node, {}).get(block.resource, 0) - now
            returned = max(0, min(left, in_use))
            free[node][block.resource] = now + returned
            left -= returned
    return free
