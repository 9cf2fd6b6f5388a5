"""Who holds which CPUs, for maps. Each owner has a mark, so that no map relies on colour."""

from collections.abc import Iterable
from itertools import count, product
from string import ascii_lowercase, ascii_uppercase

from msgspec import Struct

from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.machine.score import Score
from numafit.machine.topology import Topology, by_lowest_cpu
from numafit.observe.node import Node

# Light enough to carry black text, on a light or a dark background.
COLOURS = (
    *("#f2a65a", "#7cc4f0", "#8ed081", "#e79ad0", "#f3dd6d"),
    *("#a9a4f5", "#6fd6c3", "#f59a94", "#c9b18d", "#c3d96b"),
)
RESERVED, FREE, HELD, UNKNOWN = "#", "·", "~", "-"
STATES = {RESERVED: "reserved", FREE: "free", HELD: "held, unused", UNKNOWN: "not pinned"}


class Owner(Struct, frozen=True):
    mark: str
    colour: str
    label: str
    placement: Score


class Map(Struct, frozen=True):
    node: Node
    owners: tuple[Owner, ...]

    def holder(self, cpu: int) -> Owner | str:
        """The CPU's owner, or else the mark of its state."""
        for owner in self.owners:
            if cpu in owner.placement.cpus:
                return owner
        if cpu in (self.node.reserved_cpus or NO_CPUS):
            return RESERVED
        if self.node.free is None:
            return UNKNOWN
        return FREE if cpu in self.node.free.cpus else HELD

    def states(self) -> list[str]:
        present = set(map(self.holder, self.node.topology.cpus))
        return [state for state in STATES if state in present]

    def cache_title(self, cores: list[CpuSet]) -> str:
        return f"{'L3' if self.node.topology.l3 else 'CPUs'} {CpuSet.union(cores)}"

    def devices_on(self, numa_node: int | None) -> str:
        return ", ".join(
            f"{d.kind} {d.name}" for d in self.node.devices if d.numa_node == numa_node
        )


def map_of(node: Node, placements: Iterable[tuple[str, Score]] | None = None) -> Map:
    """By default, of the node's pinned pods in their own order."""
    if placements is None:
        placements = [(pod.label, pod.placement) for pod in node.pods if pod.placement]
    letters = ascii_uppercase + ascii_lowercase
    marks = ("".join(mark) for width in count(1) for mark in product(letters, repeat=width))
    owners = (
        Owner(next(marks), COLOURS[index % len(COLOURS)], label, placement)
        for index, (label, placement) in enumerate(placements)
    )
    return Map(node, tuple(owners))


def layout(topology: Topology) -> dict[int | None, list[list[CpuSet]]]:
    """Cores in L3 caches in NUMA nodes. What is in no domain of a level forms one more."""

    def parts(whole: CpuSet, domains: Iterable[CpuSet]) -> list[CpuSet]:
        found = []
        for domain in by_lowest_cpu(domain & whole for domain in domains):
            found.append(domain & whole)
            whole -= domain
        return [part for part in (*found, whole) if part]

    nodes: dict[int | None, CpuSet] = dict(topology.cpu_nodes.items())
    nodes[None] = topology.cpus - CpuSet.union(nodes.values())
    cores = topology.cores or [CpuSet(1 << cpu) for cpu in topology.cpus]
    return {
        number: [parts(cache, cores) for cache in parts(cpus, topology.l3_domains)]
        for number, cpus in nodes.items()
        if cpus
    }


def node_heading(number: int | None) -> str:
    return f"NUMA {'unknown' if number is None else number}"


def shortened(text: str, length: float) -> str:
    return text if len(text) <= length else text[: int(length) - 1] + "…"
