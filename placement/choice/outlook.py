"""What one node would do with one size of pod."""

from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from placement.cpuset import CpuSet
from placement.kubelet.admission import predict
from placement.kubelet.model import KubeletModel
from placement.kubelet.room import Room
from placement.request import ContainerRequest, PodRequest, pod_of, simple_pod
from placement.score import excess


class Candidate(Struct, frozen=True, gc=False):
    """A node, as far as choosing goes. Without a model and a room it cannot be predicted."""

    name: str
    millicpus: int  # allocatable
    memory_bytes: int
    available_millicpus: int  # allocatable, less the larger of requests and mean use
    available_memory_bytes: int
    model: KubeletModel | None = None
    room: Room | None = None  # after the pods in flight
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


class Outlook(Struct, frozen=True, gc=False):
    tier: Tier | None  # None if kubelet is sure to reject the pod
    after: Room | None = None
    aligned: bool = False


BLIND, UNPINNED, REFUSED = Outlook(Tier(True)), Outlook(Tier(False)), Outlook(None)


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


def outlook(model: KubeletModel | None, room: Room | None, size: PodRequest) -> Outlook:
    if not size.containers:
        return UNPINNED
    if model is None or room is None:
        return BLIND
    if model.aligns_memory:
        return _outlook(model, room, size)
    if size.exclusive_cpus > room.cpus.mask.bit_count():
        return REFUSED
    return _outlook_on_cpus(model, room.cpus.mask, size)


def largest_aligned(model: KubeletModel, room: Room) -> int:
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
        if could and _outlook(model, Room(free), simple_pod(size * 1000)).aligned:
            return size
    return 0


@lru_cache(maxsize=1 << 15)
def _outlook_on_cpus(model: KubeletModel, free: int, size: PodRequest) -> Outlook:
    return _outlook(model, Room(CpuSet(free)), size)


def _outlook(model: KubeletModel, room: Room, size: PodRequest) -> Outlook:
    prediction = predict(model, room, size)
    if prediction.rejected:
        return REFUSED if prediction.certain else BLIND
    numa, l3 = excess(model.topology, prediction.cpus)
    tier = _tier(numa or 0, l3 or 0, bool(prediction.approximate), l3 is None)
    return Outlook(tier, prediction.room, not (numa or l3))


@lru_cache(maxsize=256)
def _tier(numa: int, l3: int, approximate: bool, l3_unknown: bool) -> Tier:
    return Tier(False, numa, l3, approximate, l3_unknown)
