"""Our rule, and the simpler ones that it is measured against."""

from collections.abc import Callable, Sequence

from numafit.kubelet.free import FreeResources
from numafit.scheduling.costs import PendingPod
from numafit.scheduling.fit import Tier, fit_of, size_of
from numafit.scheduling.fleet import Fleet
from numafit.scheduling.rule import choose
from numafit.simulation.cluster import SimulatedNode

OURS, DEFAULT = "numafit", "least-allocated"

# Given the nodes that have the requests to spare, as kube-scheduler's filters leave them.
Policy = Callable[[Fleet, PendingPod, Sequence[SimulatedNode]], str | None]


def _ours(fleet: Fleet, ask: PendingPod, nodes: Sequence[SimulatedNode]) -> str | None:
    return choose(fleet, ask, {node.spec.name for node in nodes}).node


def _by_allocation(sign: int) -> Policy:
    def policy(_: Fleet, __: PendingPod, nodes: Sequence[SimulatedNode]) -> str | None:
        return min(nodes, key=lambda node: sign * node.spare_millicpus).spec.name

    return policy


def _by_prediction(rank: Callable[[Tier, SimulatedNode], tuple[int, ...]]) -> Policy:
    def policy(_: Fleet, ask: PendingPod, nodes: Sequence[SimulatedNode]) -> str | None:
        size, ranks = size_of(ask.pod, False), {}
        for node in nodes:
            model = node.spec.model if node.spec.model.pins else None
            if tier := fit_of(model, FreeResources(node.free), size).tier:
                ranks[node.spec.name] = tier.blind, *rank(tier, node)
        return min(ranks, key=ranks.__getitem__, default=None)

    return policy


POLICIES: dict[str, Policy] = {
    OURS: _ours,
    DEFAULT: _by_allocation(-1),
    "most-allocated": _by_allocation(1),
    "fewest-numa": _by_prediction(lambda tier, node: (tier.numa_excess, -node.spare_millicpus)),
    "greedy": _by_prediction(lambda t, node: (t.numa_excess, t.l3_excess, node.spare_millicpus)),
}
