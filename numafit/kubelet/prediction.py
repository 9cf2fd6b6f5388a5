"""What kubelet would do with a pod."""

from msgspec import Struct
from msgspec.structs import replace

from numafit.kubelet.device_manager import HeldDevices
from numafit.kubelet.free import Allocation, FreeResources
from numafit.kubelet.records import MemoryBlock
from numafit.machine.cpuset import NO_CPUS, CpuSet


class ContainerDevices(Struct, frozen=True, gc=False):
    container: str
    resource: str
    count: int
    numa_nodes: tuple[int, ...]  # all that they may be on, as kubelet picks at random


class Prediction(Struct, frozen=True, gc=False):
    free: FreeResources  # what the pod after it would meet
    containers: dict[str, CpuSet | None]  # None is the shared pool; empty if rejected
    cpus: CpuSet  # of its sidecars and app containers: the placement that is scored
    approximate: tuple[str, ...] = ()  # why, if it is
    rejected: str | None = None  # set unless every outcome admits the pod
    rejected_resource: str | None = None  # cpu, memory, hugepages-1Gi, nvidia.com/gpu, ...
    message: str | None = None  # the rejection, for people
    certain: bool = True  # False for a rejection that chance, or what we cannot see, might avert
    memory: tuple[MemoryBlock, ...] = ()  # of its sidecars and app containers
    init_memory: tuple[MemoryBlock, ...] = ()  # held only until the next container is created
    devices: tuple[ContainerDevices, ...] = ()
    # What it takes from the free CPUs. On uneven cores, its cpusets can reach beyond those.
    held_cpus: CpuSet = NO_CPUS
    held_devices: tuple[HeldDevices, ...] = ()
    alternatives: tuple["Prediction", ...] = ()  # the other outcomes that chance allows

    @property
    def allocation(self) -> Allocation:
        cpus = self.held_cpus
        others = [other.allocation for other in self.alternatives]
        if self.init_memory:
            others.append(Allocation(cpus, self.memory, self.held_devices))
        return Allocation(cpus, self.init_memory + self.memory, self.held_devices, tuple(others))

    @property
    def memory_nodes(self) -> dict[str, tuple[int, ...]]:
        """By container, for those whose memory kubelet assigns."""
        return {block.container: block.numa_nodes for block in self.init_memory + self.memory}

    def settled(self) -> "Prediction":
        """One outcome, as it stands once the pod runs: what a simulation goes on from."""
        free = self.free
        if not (self.init_memory or self.alternatives or free.alternatives or free.incomplete):
            return self
        free = free.states[0].released(Allocation(memory=self.init_memory))
        return replace(self, free=free, init_memory=(), alternatives=())
