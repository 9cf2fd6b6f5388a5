"""The nodes to choose from, kept sorted for each size of pod as they change.

A loop over 5,000 nodes for every pod would cost more than all the rest of scheduling. Here a
changed node costs one prediction for each size, and a choice reads the front of one list.
"""

import math
from bisect import bisect_left, insort
from typing import Literal

from numafit.kube.request import PodRequest
from numafit.scheduling.fit import Candidate, Fit, Tier, fit_of, size_of

Strategy = Literal["pack", "spread"]

MAX_SIZES = 24
# The CPUs of the sizes that a node can align, which it stands to lose; how much it has available;
# and its name. To spread, the first is left out and the second negated.
_Row = tuple[int, float, str]


class SizeIndex:
    def __init__(self, size: PodRequest) -> None:
        self.size = size
        self.demand = 0  # the CPUs that pods of this size have asked for
        self.aligning: set[str] = set()  # the open nodes that could align it as their next pod
        self.outlooks: dict[str, Fit] = {}
        self.tiers: dict[Tier, list[_Row]] = {}
        self._rows: dict[str, _Row] = {}

    def drop(self, name: str) -> Fit | None:
        old = self.outlooks.pop(name, None)
        if old and old.tier is not None:
            self.aligning.discard(name)
            rows = self.tiers[old.tier]
            del rows[bisect_left(rows, self._rows.pop(name))]
            if not rows:
                del self.tiers[old.tier]
        return old

    def add(self, node: Candidate, new: Fit, row: _Row) -> None:
        self.outlooks[node.name] = new
        if new.aligned and node.is_open:
            self.aligning.add(node.name)
        if new.tier is not None:
            self._rows[node.name] = row
            insort(self.tiers.setdefault(new.tier, []), row)


class Fleet:
    """What it answers depends only on the nodes and the demand it holds, not on their order."""

    def __init__(self, strategy: Strategy = "pack", scale: tuple[int, int] = (1, 1)) -> None:
        """`scale` is the least that the largest node's CPU and memory are taken to be."""
        self.strategy, self.scale, self._least_scale = strategy, scale, scale
        self.nodes: dict[str, Candidate] = {}
        self._indexes: dict[PodRequest, SizeIndex] = {}
        self._changed: set[str] = set()
        self._is_sorted = self._is_scaled = True
        self._weighing_memory: set[str] = set()

    def put(self, node: Candidate) -> None:
        old = self.nodes.get(node.name)
        if old == node:
            return
        self.nodes[node.name] = node
        if not old or (old.millicpus, old.memory_bytes) != (node.millicpus, node.memory_bytes):
            self._is_scaled = False
        weighs_memory = node.model and node.model.aligns_memory
        (self._weighing_memory.add if weighs_memory else self._weighing_memory.discard)(node.name)
        self._changed.add(node.name)

    def remove(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self._is_scaled = False
            self._weighing_memory.discard(name)
            self._changed.add(name)

    def demand(self) -> dict[PodRequest, int]:
        return {size: index.demand for size, index in self._indexes.items() if index.demand}

    def note_demand(self, pod: PodRequest, cpus: int | None = None) -> None:
        """Count a pod, once, towards the sizes that look-ahead keeps room for."""
        if pod.exclusive_cpus:
            index = self._index(pod)
            self._is_sorted &= index.demand > 0
            index.demand += cpus or pod.exclusive_cpus

    def index_for(self, pod: PodRequest) -> SizeIndex:
        index = self._index(pod)
        self._refresh()
        return index

    def wanted_sizes(self) -> list[tuple[SizeIndex, float]]:
        """Each size seen, with its share of all the CPUs asked for."""
        self._refresh()
        total = sum(index.demand for index in self._indexes.values())
        return [(index, index.demand / total) for index in self._indexes.values() if index.demand]

    def length(self, millicpus: int, memory_bytes: int) -> float:
        """Euclidean, with each axis divided by the largest node's capacity."""
        return math.hypot(millicpus / self.scale[0], memory_bytes / self.scale[1])

    def spreads(self, tier: Tier) -> bool:
        # Packing on a guess is what causes rejections.
        return self.strategy == "spread" or tier.approximate

    def _index(self, pod: PodRequest) -> SizeIndex:
        size = size_of(pod, bool(self._weighing_memory))
        if size not in self._indexes:
            if len(self._indexes) >= MAX_SIZES:
                del self._indexes[min(self._indexes.values(), key=lambda i: i.demand).size]
            self._indexes[size], self._is_sorted = SizeIndex(size), False
        return self._indexes[size]

    def _refresh(self) -> None:
        if not self._is_scaled:
            self._rescale()
        for name in self._changed if self._is_sorted else self._changed | self.nodes.keys():
            self._sort_in(name, name in self._changed)
        self._changed.clear()
        self._is_sorted = True

    def _sort_in(self, name: str, has_changed: bool) -> None:
        before = [(index, index.drop(name)) for index in self._indexes.values()]
        if (node := self.nodes.get(name)) is None:
            return
        seen = [
            (index, old if old and not has_changed else fit_of(node.model, node.room, index.size))
            for index, old in before
        ]
        at_stake = sum(i.size.exclusive_cpus for i, new in seen if new.aligned and i.demand)
        room = self.length(node.available_millicpus, node.available_memory_bytes)
        packed, spread = (at_stake, room, name), (0, -room, name)
        for index, new in seen:
            index.add(node, new, spread if new.tier and self.spreads(new.tier) else packed)

    def _rescale(self) -> None:
        nodes, (cpus, memory) = self.nodes.values(), self._least_scale
        scale = (
            max([cpus, *(n.millicpus for n in nodes)]),
            max([memory, *(n.memory_bytes for n in nodes)]),
        )
        self._is_sorted &= scale == self.scale
        self.scale, self._is_scaled = scale, True
