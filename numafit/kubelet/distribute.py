"""`distribute-cpus-across-numa`: even shares on the fewest nodes, leaving them most alike."""

import math
from collections.abc import Iterator

from numafit.kubelet.effort import Effort
from numafit.kubelet.machine import Machine
from numafit.kubelet.pick import nodes_in_order


def distribute(
    machine: Machine, pool: int, count: int, unit: int, effort: Effort
) -> list[tuple[int, int]] | None:
    """The picks to make, each a NUMA node's CPUs and a count. None leaves it to the usual pick."""
    if count % unit:
        return None
    nodes = nodes_in_order(machine, pool)
    free = {node: (node & pool).bit_count() for node in nodes}
    units_per_node = math.ceil(math.ceil(machine.cpus.bit_count() / unit) / len(machine.nodes))
    for width in range(math.ceil(count / unit / units_per_node), count // unit + 1):
        if width > len(nodes):
            break
        share = count // width // unit * unit
        candidates = (
            [(node, share) for node in members] + [(node, unit) for node in dealt]
            for members in effort.subsets([node for node in nodes if free[node] >= share], width)
            for dealt in _deals(
                {node: (free[node] - share) // unit for node in members},
                (count - share * width) // unit,
                effort,
            )
        )
        if best := min(candidates, key=lambda picks: _imbalance(free, picks), default=None):
            return best
    return None


def _deals(spare: dict[int, int], units: int, effort: Effort) -> Iterator[list[int]]:
    """Each way to deal the remaining units round-robin to some of the nodes."""
    if not units:
        yield []
        return
    takers = [node for node in spare if spare[node]]
    if sum(spare.values()) < units:
        return
    for size in range(len(takers), 0, -1):
        for subset in effort.subsets(takers, size):
            dealt: list[int] = []
            for turn in range(units):
                dealt += [node for node in subset if spare[node] > turn]
                if len(dealt) >= units:
                    yield dealt[:units]
                    break


def _imbalance(free: dict[int, int], picks: list[tuple[int, int]]) -> float:
    """The standard deviation of what would stay free, rounded where kubelet rounds it."""
    left = dict(free)
    for node, count in picks:
        left[node] -= count
    mean = _thousandths(sum(left.values()) / len(left))
    return _thousandths(math.sqrt(sum((n - mean) ** 2 for n in left.values()) / len(left)))


def _thousandths(value: float) -> float:
    return math.floor(value * 1000 + 0.5) / 1000
