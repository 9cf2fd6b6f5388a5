"""What one node would do with one size of pod."""

from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from numafit.kube.objects import ClusterNode
from numafit.kube.request import ContainerRequest, PodRequest, pod_of, simple_pod
from numafit.kube.usage import Usage
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import excess


class Candidate(Struct, frozen=True, gc=False):
    """A node, as far as choosing goes. Without a model and a room it cannot be predicted."""

    name: str
    millicpus: int  # allocatable
    memory_bytes: int
    available_millicpus: int  # allocatable, less the larger of requests and mean use
    available_memory_bytes: int
    model: KubeletModel | None = None
    room: FreeResources | None = None  # after the pods in flight
    why_unpredictable: str | None = None
    is_open: bool = True  # ready, and not cordoned


class Tier(NamedTuple):
    """Step 3 of the rule, as a sort key."""

    blind: bool
    numa_excess: int = 0
    l3_excess: int = 0
    approximate: bool = False
    l3_unknown: bool = False

    def meets(self, require: str | None) -> bool:
        if require is None:
            return True
        misses_l3 = require == "l3" and (self.l3_excess or self.l3_unknown)
        return not (self.blind or self.numa_excess or misses_l3)


class Fit(Struct, frozen=True, gc=False):
    tier: Tier | None  # None if kubelet is sure to reject the pod
    after: FreeResources | None = None
    aligned: bool = False


BLIND, UNPINNED, REFUSED = Fit(Tier(True)), Fit(Tier(False)), Fit(None)


@lru_cache(maxsize=1024)
def size_of(pod: PodRequest, with_memory: bool) -> PodRequest:
    """The pod without what no prediction depends on, so that like pods share predictions."""
    if pod.pod_level or not pod.exclusive_cpus:
        return pod_of([])
    containers = (
        ContainerRequest(str(n), c.kind, c.millicpus, c.memory_bytes, c.hugepages)
        if with_memory
        else ContainerRequest(str(n), c.kind, c.millicpus)
        for n, c in enumerate(c for c in pod.containers if with_memory or pod.exclusive(c))
    )
    bare = pod_of(containers)
    return PodRequest(bare.containers, bare.millicpus, bare.memory_bytes, devices=pod.devices)


def fit_of(model: KubeletModel | None, room: FreeResources | None, size: PodRequest) -> Fit:
    if not size.containers:
        return UNPINNED
    if model is None or room is None:
        return BLIND
    if model.aligns_memory:
        return _outlook(model, room, size)
    if size.exclusive_cpus > room.cpus.mask.bit_count():
        return REFUSED
    return _outlook_on_cpus(model, room.cpus.mask, size)


def largest_aligned(model: KubeletModel, room: FreeResources) -> int:
    """The CPUs of the largest next pod that would be aligned, memory aside."""
    return _largest_aligned(model, room.cpus)


@lru_cache(maxsize=8192)
def _largest_aligned(model: KubeletModel, free: CpuSet) -> int:
    topology = model.topology
    # Most sizes are ruled out by counting: the emptiest domains that they may use hold too few.
    levels = [
        (
            sorted(map(len, domains), reverse=True),
            sorted((len(d & free) for d in domains), reverse=True),
        )
        for domains in (topology.numa_domains, topology.l3_domains)
        if domains
    ]
    bounds = [(list(accumulate(whole)), list(accumulate(left))) for whole, left in levels]
    for size in range(len(free), 0, -1):
        could = all(
            left[min(bisect_left(whole, size), len(left) - 1)] >= size for whole, left in bounds
        )
        if could and _outlook(model, FreeResources(free), simple_pod(size * 1000)).aligned:
            return size
    return 0


@lru_cache(maxsize=1 << 15)
def _outlook_on_cpus(model: KubeletModel, free: int, size: PodRequest) -> Fit:
    return _outlook(model, FreeResources(CpuSet(free)), size)


def _outlook(model: KubeletModel, room: FreeResources, size: PodRequest) -> Fit:
    prediction = predict(model, room, size)
    if prediction.rejected:
        return REFUSED if prediction.certain else BLIND
    numa, l3 = excess(model.topology, prediction.cpus)
    tier = _tier(numa or 0, l3 or 0, bool(prediction.approximate), l3 is None)
    return Fit(tier, prediction.free, not (numa or l3))


@lru_cache(maxsize=256)
def _tier(numa: int, l3: int, approximate: bool, l3_unknown: bool) -> Tier:
    return Tier(False, numa, l3, approximate, l3_unknown)


def candidate_of(
    node: ClusterNode,
    spare: tuple[int, int],
    usage: Usage | None,
    model: KubeletModel | None,
    room: FreeResources | None,
    why_unpredictable: str | None = None,
) -> Candidate:
    """`spare` is the CPU and memory that no pod requests."""
    used = (round(usage.cpus * 1000), usage.memory_bytes) if usage else (0, 0)
    available = (
        min(spare[0], node.millicpus - used[0]),
        min(spare[1], node.memory_bytes - used[1]),
    )
    capacity, is_open = (node.millicpus, node.memory_bytes), node.ready and not node.cordoned
    return Candidate(node.name, *capacity, *available, model, room, why_unpredictable, is_open)
