"""Step 4 of the rule: what it costs to give a pod to a node."""

import math
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from numafit.kube.request import PodRequest
from numafit.scheduling.fit import Candidate, Tier, fit_of
from numafit.scheduling.fleet import Fleet, SizeIndex

SCARCITY = 0.8  # what a size's weight is multiplied by for each other node that can align it
PLENTY = 0.03  # what aligned room is still worth where many nodes have it
FIT_WEIGHT = 0.0075
OPENING_COST = 0.025  # of giving a node its first pinned pod, when packing
BINDING_COST = 0.02  # of waiting for a binding; less than opening a node to save the wait

Stakes = Sequence[tuple[SizeIndex, float, float]]


class PendingPod(Struct, frozen=True):
    pod: PodRequest
    require: str | None = None  # "numa" or "l3"
    # By node: how far it goes against what the pod prefers. The lowest wins, before all else.
    penalties: Mapping[str, float] = {}
    # Nodes that have just rejected the same workload.
    avoid: Collection[str] = ()
    # Nodes where it would have to wait for another pod's binding to land.
    binding: Collection[str] = ()
    # A moved pod counts by its mean use, where that is above its requests.
    mean_millicpus: int = 0
    mean_memory_bytes: int = 0


def needs(ask: PendingPod) -> tuple[int, int]:
    pod = ask.pod
    return max(pod.millicpus, ask.mean_millicpus), max(pod.memory_bytes, ask.mean_memory_bytes)


def size_stakes(fleet: Fleet) -> Stakes:
    """Each size, with what one node that can align it is worth to lose, and to gain."""
    stakes = []
    for index, weight in fleet.wanted_sizes():
        gain = SCARCITY ** len(index.aligning)
        stakes.append((index, weight * (gain / SCARCITY + PLENTY), weight * (gain + PLENTY)))
    return sorted(stakes, key=lambda stake: (-stake[1], stake[0].size.millicpus))


class Costs:
    """For one pod at one moment."""

    def __init__(self, fleet: Fleet, ask: PendingPod, stakes: Stakes) -> None:
        self._fleet, self._ask, self._outlooks = fleet, ask, fleet.index_for(ask.pod).outlooks
        self._cpus, self._memory = needs(ask)
        self._stakes = [
            (i.outlooks, i.size, i.size.exclusive_cpus, loss, gain) for i, loss, gain in stakes
        ]

    def has_headroom(self, node: Candidate) -> bool:
        return (
            node.available_millicpus >= self._cpus and node.available_memory_bytes >= self._memory
        )

    def distance(self, node: Candidate) -> float:
        spare = node.available_millicpus - self._cpus, node.available_memory_bytes - self._memory
        return self._fleet.length(*spare)

    def fit(self, node: Candidate, tier: Tier) -> float:
        cost = FIT_WEIGHT * self.distance(node)
        if self._fleet.spreads(tier):
            # A node that is short of room is best when it is least short, whatever the strategy.
            cost = -cost if self.has_headroom(node) else cost
        elif node.model and node.room and node.room.cpus.mask == node.model.pinnable:
            cost += OPENING_COST if self._ask.pod.exclusive_cpus else 0
        return cost + BINDING_COST if node.name in self._ask.binding else cost

    def look_ahead(self, node: Candidate, to_beat: float = math.inf) -> float:
        """Sizes lost less sizes gained. It stops predicting once it cannot come below `to_beat`."""
        name = node.name
        if (after := self._outlooks[name].after) is None:
            return 0.0
        # Start from the best case, in which all that could be gained is, and nothing is lost.
        cost, left, doubtful = 0.0, after.cpus.mask.bit_count(), []
        for outlooks, size, cpus, loss, gain in self._stakes:
            if cpus > left:
                cost += loss if outlooks[name].aligned else 0
            elif outlooks[name].aligned:
                doubtful.append((size, loss))
            else:
                doubtful.append((size, gain))
                cost -= gain
        for size, worth in doubtful:
            if cost > to_beat:
                break
            if not fit_of(node.model, after, size).aligned:
                cost += worth
        return cost
