"""The memory manager, as far as it steers the topology manager's choice of NUMA nodes."""

from collections.abc import Iterable, Sequence

from numafit.kube.request import ContainerRequest, peak
from numafit.kubelet.free import FreeMemory


def memory_needs(containers: Sequence[ContainerRequest]) -> dict[str, int]:
    """The most bytes of memory, and of each size of hugepages, that they hold at once."""
    amounts = [(c.kind, {"memory": c.memory_bytes, **dict(c.hugepages)}) for c in containers]
    resources = {resource for _, needs in amounts for resource in needs}
    return {r: peak((kind, needs.get(r, 0)) for kind, needs in amounts) for r in resources}


def nodes_with(free: FreeMemory, needs: dict[str, int]) -> list[int]:
    return [node for node in free if all(free[node].get(r, 0) >= needs[r] for r in needs)]


def after_taking(free: FreeMemory, nodes: Iterable[int], needs: dict[str, int]) -> FreeMemory:
    left, needs = dict(free), dict(needs)
    for node in sorted(filter(free.__contains__, nodes)):
        left[node] = dict(free[node])
        for resource in needs.keys() & left[node].keys():
            taken = min(needs[resource], left[node][resource])
            left[node][resource] -= taken
            needs[resource] -= taken
    return left
