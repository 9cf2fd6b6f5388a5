"""The topology manager: which NUMA nodes a container's CPUs should come from."""

from collections.abc import Callable, Collection, Sequence
from itertools import accumulate

from numafit.kubelet.effort import Effort
from numafit.kubelet.machine import Machine
from numafit.kubelet.model import KubeletModel

Nodes = tuple[int, ...]


def choose_affinity(
    model: KubeletModel,
    pool: int,
    reusable: int,
    count: int,
    effort: Effort,
    with_memory: Collection[int] | None = None,
) -> Nodes | None:
    """The nodes for `count` CPUs, or None if the policy refuses.

    `with_memory` are the nodes that could hold the memory too, where that is managed.
    """
    machine, policy = model.machine, model.settings.topology_manager_policy
    free = {node: (cpus & pool).bit_count() for node, cpus in machine.numa.items()}
    needed = tuple(node for node, cpus in machine.numa.items() if cpus & reusable)
    if with_memory is not None or policy == "single-numa-node":
        for node in free:
            fits = free[node] >= count and needed in ((), (node,))
            if fits and (with_memory is None or node in with_memory):
                return (node,)
        if policy == "single-numa-node":
            return None

    narrowest = _narrowest(free, needed, count)
    if narrowest is None:
        return tuple(free) if policy == "best-effort" else None

    def best(width: int, wanted: Callable[[Nodes], bool]) -> Nodes | None:
        others = [node for node in free if node not in needed]
        sets = (needed + more for more in effort.subsets(others, width - len(needed)))
        feasible = (s for s in sets if sum(free[node] for node in s) >= count and wanted(s))
        return min(feasible, key=lambda nodes: _rank(model, nodes), default=None)

    minimum = _width(sorted(map(int.bit_count, machine.nodes), reverse=True), count) or len(free)
    if len(narrowest) > minimum and model.by_socket:
        sockets = -(-minimum // max(1, len(machine.nodes) // len(machine.sockets)))
        for width in range(len(narrowest), len(free) + 1):
            if found := best(width, lambda nodes: len(sockets_of(machine, nodes)) == sockets):
                return found
    if len(narrowest) > minimum and policy == "restricted":
        return None
    return best(len(narrowest), lambda _: True) if model.closest else narrowest


def sockets_of(machine: Machine, nodes: Nodes) -> list[int]:
    cpus = sum(machine.numa[node] for node in nodes)
    return [socket for socket in machine.sockets if socket & cpus]


def _rank(model: KubeletModel, nodes: Nodes) -> tuple[int, int]:
    distances = model.machine.distances if model.closest else {}
    total = sum(row.get(b, 0) for a in nodes if (row := distances.get(a)) for b in nodes)
    return total, sum(1 << node for node in nodes)


def _width(sizes: Sequence[int], count: int) -> int | None:
    """How many of the sizes, from the front, reach `count`."""
    return next((n for n, total in enumerate(accumulate(sizes, initial=0)) if total >= count), None)


def _narrowest(free: dict[int, int], needed: Nodes, count: int) -> Nodes | None:
    """The feasible set with the fewest nodes, then the smallest mask, without trying them all."""
    count -= sum(free[node] for node in needed)
    others = [node for node in free if node not in needed]
    slots = _width(sorted((free[node] for node in others), reverse=True), count)
    if slots is None:
        return None
    chosen = list(needed)
    while slots:
        # The highest node is the mask's largest bit: take it only if the rest cannot do without.
        highest = others.pop()
        if sum(sorted((free[node] for node in others), reverse=True)[:slots]) < count:
            chosen.append(highest)
            count, slots = count - free[highest], slots - 1
    return tuple(chosen)
