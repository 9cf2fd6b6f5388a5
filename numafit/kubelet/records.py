"""What kubelet's checkpoint files say it has handed out."""

from msgspec import Struct

from numafit.machine.cpuset import CpuSet


class CpuRecord(Struct, frozen=True):
    """`cpu_manager_state`. It lags: entries of ended pods stay for up to a reconcile period."""

    policy: str
    shared_pool: CpuSet  # includes the reserved CPUs, unless their reservation is strict
    entries: dict[str, dict[str, CpuSet]]  # pod UID, then container name

    @property
    def held(self) -> CpuSet:
        return CpuSet.union(cpus for entry in self.entries.values() for cpus in entry.values())

    @property
    def accounted(self) -> CpuSet:
        return self.shared_pool | self.held


class MemoryBlock(Struct, frozen=True):
    resource: str  # "memory", "hugepages-2Mi", ...
    numa_nodes: tuple[int, ...]
    size_bytes: int


class MemoryRecord(Struct, frozen=True):
    """`memory_manager_state` under the Static policy."""

    allocatable: dict[int, dict[str, int]]  # NUMA node, then resource: bytes
    free: dict[int, dict[str, int]]
    entries: dict[str, tuple[MemoryBlock, ...]]  # by pod UID
