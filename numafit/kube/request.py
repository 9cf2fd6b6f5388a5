"""What a pod asks of a node, as kubelet and the scheduler count it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from msgspec import Struct

from numafit.kube.resources import Resources

ContainerKind = Literal["init", "sidecar", "app"]


class ContainerRequest(Struct, frozen=True):
    name: str
    kind: ContainerKind
    millicpus: int
    memory_bytes: int = 0
    hugepages: tuple[tuple[str, int], ...] = ()  # bytes by resource name, such as hugepages-2Mi


class PodSize(Struct, frozen=True, cache_hash=True):
    """What is left of a request when names and amounts of memory are set aside."""

    containers: tuple[tuple[ContainerKind, int], ...]  # the exclusive ones, with their CPUs
    devices: tuple[str, ...] = ()


class PodRequest(Struct, frozen=True, dict=True, cache_hash=True):
    containers: tuple[ContainerRequest, ...]  # in start order
    millicpus: int  # the peak over start-up, with overhead: what counts against allocatable
    memory_bytes: int
    why_shared: str | None = None  # why no container can be pinned, whatever it asks for
    devices: tuple[str, ...] = ()  # the extended resources it asks for
    pod_level: bool = False  # it has `spec.resources`

    def exclusive(self, container: ContainerRequest) -> int:
        """The CPUs that a static CPU manager would pin for one of the containers."""
        cpus, fraction = divmod(container.millicpus, 1000)
        return 0 if fraction or self.why_shared else cpus

    def why_not_pinned(self, container: ContainerRequest) -> str | None:
        if self.why_shared or self.exclusive(container):
            return self.why_shared
        return f"{container.millicpus}m is not a whole number of CPUs"

    @cached_property
    def resources(self) -> Resources:
        """What counts against a node's allocatable."""
        return Resources(self.millicpus, self.memory_bytes)

    @cached_property
    def size(self) -> PodSize:
        pinned = ((c.kind, cpus) for c in self.containers if (cpus := self.exclusive(c)))
        return PodSize(tuple(pinned), self.devices)

    @cached_property
    def exclusive_cpus(self) -> int:
        """The most CPUs that it has pinned at one time; 0 for a pod in the shared pool."""
        return peak(self.size.containers)


def peak(amounts: Iterable[tuple[ContainerKind, int]]) -> int:
    """The most in use at once: an init container runs beside the sidecars before it."""
    running = highest = 0
    for kind, amount in amounts:
        highest = max(highest, running + amount)
        if kind != "init":
            running += amount
    return highest


def pod_of(containers: Iterable[ContainerRequest], why_shared: str | None = None) -> PodRequest:
    listed = tuple(containers)
    millicpus = peak((c.kind, c.millicpus) for c in listed)
    return PodRequest(listed, millicpus, peak((c.kind, c.memory_bytes) for c in listed), why_shared)


def simple_pod(millicpus: int, memory_bytes: int = 0) -> PodRequest:
    """A Guaranteed pod of one container, `app`."""
    return pod_of([ContainerRequest("app", "app", millicpus, memory_bytes)])


def largest_first(pod: PodRequest) -> tuple[int, int]:
    """The order in which a lost node's pods are placed again: by memory, then CPU."""
    return -pod.memory_bytes, -pod.millicpus
