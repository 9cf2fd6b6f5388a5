"""Simpler rules than ours, to measure it against. None of them steers, or heeds a requirement."""

from collections.abc import Callable, Sequence

from numafit.kube.request import PodRequest
from numafit.scheduling.fit import Alignment, fit_of
from numafit.scheduling.node_state import NodeState

OURS, DEFAULT = "numafit", "least-allocated"

# Given the nodes that have the requests to spare, as kube-scheduler's filters leave them.
Policy = Callable[[PodRequest, Sequence[NodeState]], str | None]


def _by_allocation(sign: int) -> Policy:
    def policy(_: PodRequest, nodes: Sequence[NodeState]) -> str | None:
        return min(nodes, key=lambda node: sign * node.unrequested.cpus).name

    return policy


def _by_prediction(rank: Callable[[Alignment, int], tuple[int, ...]]) -> Policy:
    def policy(pod: PodRequest, nodes: Sequence[NodeState]) -> str | None:
        ranks = {}
        for node in nodes:
            if alignment := fit_of(node, pod).alignment:
                ranks[node.name] = alignment.unpredicted, *rank(alignment, node.unrequested.cpus)
        return min(ranks, key=ranks.__getitem__, default=None)

    return policy


SIMPLER: dict[str, Policy] = {
    DEFAULT: _by_allocation(-1),
    "most-allocated": _by_allocation(1),
    "fewest-numa": _by_prediction(lambda split, spare: (split.numa_excess, -spare)),
    "greedy": _by_prediction(lambda split, spare: (split.numa_excess, split.l3_excess, spare)),
}
POLICIES = (OURS, *SIMPLER)
