"""The nodes to choose from, kept sorted for each size of pod as they change.

A loop over 5,000 nodes for every pod would cost more than all the rest of scheduling. Here a
changed node costs one prediction for each size, and a choice reads the front of one list.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Literal

from placement.choice.outlook import Candidate, Outlook, Tier, outlook, size_of
from placement.request import PodRequest

Strategy = Literal["pack", "spread"]

MAX_SIZES = 24
_Row = tuple[float, str]  # how much a node has available, negated to spread; its name


class SizeIndex:
    def __init__(self, size: PodRequest, stale: set[str]) -> None:
        self.size, self.stale = size, stale
        self.demand = 0  # the CPUs that pods of this size have asked for
        self.aligning: set[str] = set()  # the open nodes that could align it as their next pod
        self.outlooks: dict[str, Outlook] = {}
        self.tiers: dict[Tier, list[_Row]] = {}
        self._rows: dict[str, _Row] = {}

    def drop(self, name: str) -> None:
        if (old := self.outlooks.pop(name, None)) and old.tier is not None:
            self.aligning.discard(name)
            rows = self.tiers[old.tier]
            del rows[bisect_left(rows, self._rows.pop(name))]
            if not rows:
                del self.tiers[old.tier]

    def add(self, node: Candidate, new: Outlook, key: float) -> None:
        self.outlooks[name := node.name] = new
        if new.aligned and node.is_open:
            self.aligning.add(name)
        if new.tier is not None:
            row = self._rows[name] = key, name
            insort(self.tiers.setdefault(new.tier, []), row)


class Fleet:
    """What it answers depends only on the nodes and the demand it holds, not on their order."""

    def __init__(self, strategy: Strategy = "pack", scale: tuple[int, int] = (1, 1)) -> None:
        """`scale` is the least that the largest node's CPU and memory are taken to be."""
        self.strategy, self.scale, self._least_scale = strategy, scale, scale
        self.nodes: dict[str, Candidate] = {}
        self._indexes: dict[PodRequest, SizeIndex] = {}
        self._largest: tuple[int, int] | None = None
        self._weighing_memory: set[str] = set()

    def put(self, node: Candidate) -> None:
        old = self.nodes.get(node.name)
        if old == node:
            return
        self.nodes[node.name] = node
        if not old or (old.millicpus, old.memory_bytes) != (node.millicpus, node.memory_bytes):
            self._largest = None
        weighs_memory = node.model and node.model.aligns_memory
        (self._weighing_memory.add if weighs_memory else self._weighing_memory.discard)(node.name)
        self._touch(node.name)

    def remove(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self._largest = None
            self._weighing_memory.discard(name)
            self._touch(name)

    def demand(self) -> dict[PodRequest, int]:
        return {size: index.demand for size, index in self._indexes.items() if index.demand}

    def note_demand(self, pod: PodRequest, cpus: int | None = None) -> None:
        """Count a pod, once, towards the sizes that look-ahead keeps room for."""
        if pod.exclusive_cpus:
            self._index(pod).demand += cpus or pod.exclusive_cpus

    def index_for(self, pod: PodRequest) -> SizeIndex:
        index = self._index(pod)
        self._refresh(index)
        return index

    def wanted_sizes(self) -> Iterator[tuple[SizeIndex, float]]:
        """Each size seen, with its share of all the CPUs asked for."""
        total = sum(index.demand for index in self._indexes.values())
        for index in self._indexes.values():
            if index.demand:
                self._refresh(index)
                yield index, index.demand / total

    def length(self, millicpus: int, memory_bytes: int) -> float:
        """Euclidean, with each axis divided by the largest node's capacity."""
        return math.hypot(millicpus / self.scale[0], memory_bytes / self.scale[1])

    def spreads(self, tier: Tier) -> bool:
        # Packing on a guess is what causes rejections.
        return self.strategy == "spread" or tier.approximate

    def _touch(self, name: str) -> None:
        for index in self._indexes.values():
            index.stale.add(name)

    def _index(self, pod: PodRequest) -> SizeIndex:
        size = size_of(pod, bool(self._weighing_memory))
        if size not in self._indexes:
            if len(self._indexes) >= MAX_SIZES:
                del self._indexes[min(self._indexes.values(), key=lambda i: i.demand).size]
            self._indexes[size] = SizeIndex(size, set(self.nodes))
        return self._indexes[size]

    def _refresh(self, index: SizeIndex) -> None:
        if self._largest is None:
            self._rescale()
        for name in index.stale:
            index.drop(name)
            if node := self.nodes.get(name):
                new = outlook(node.model, node.room, index.size)
                key = self.length(node.available_millicpus, node.available_memory_bytes)
                index.add(node, new, -key if new.tier and self.spreads(new.tier) else key)
        index.stale.clear()

    def _rescale(self) -> None:
        nodes, least = self.nodes.values(), self._least_scale
        cpus, memory = [node.millicpus for node in nodes], [node.memory_bytes for node in nodes]
        self._largest = max([least[0], *cpus]), max([least[1], *memory])
        if self._largest != self.scale:
            self.scale = self._largest
            for index in self._indexes.values():
                index.stale.update(self.nodes)
