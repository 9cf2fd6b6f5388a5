"""A plan. Field names are the public JSON keys."""

from msgspec import Struct

from numafit.machine.score import Score
from numafit.scheduling.plans.movable import PlanKind
from numafit.scheduling.plans.trial import Landing, TrialCluster


class Move(Struct, frozen=True, kw_only=True):
    pod: str
    uid: str
    reason: str
    source: str
    before: Score | None
    target: str  # predicted
    after: Score | None
    spacers: tuple[int, ...] = ()  # the CPUs of those that would steer its replacement


class Left(Struct, frozen=True):
    """A pod or a node that the plan would like to move or empty, and why it does not."""

    name: str
    reason: str


class Emptied(Struct, frozen=True):
    node: str
    cpus: float
    work_lost_cpu_hours: float | None = None  # of its pods so far, if evicted now
    # Were it left to drain, by the median run times in the history:
    drain_hours: float | None = None
    drain_idle_cpu_hours: float | None = None


class Totals(Struct, frozen=True):
    nodes_in_use: int
    pinned_pods: int
    split_pods: int
    overloaded_nodes: int | None  # None if no node has means yet


class Plan(Struct, frozen=True, kw_only=True):
    kind: PlanKind
    moves: tuple[Move, ...]
    emptied: tuple[Emptied, ...] = ()  # cordoned before any pod is moved
    reopened: tuple[str, ...] = ()  # nodes whose cordon, if it is ours, is undone at the end
    left: tuple[Left, ...]
    before: Totals
    after: Totals


def totals(cluster: TrialCluster, overload: float) -> Totals:
    nodes = cluster.nodes.values()
    placements = [found for node in nodes for pod in node.pods if (found := node.placement(pod))]
    loads = [load for node in nodes if (load := node.load) is not None]
    return Totals(
        nodes_in_use=sum(bool(node.tenants) for node in nodes),
        pinned_pods=len(placements),
        split_pods=sum(placement.aligned is False for placement in placements),
        overloaded_nodes=sum(load > overload for load in loads) if loads else None,
    )


def make_move(cluster: TrialCluster, landing: Landing, reason: str) -> Move:
    old, source = landing.old, cluster.node_of(landing.old)
    cluster.move(landing)
    return Move(
        pod=old.pod.label,
        uid=old.pod.uid,
        reason=reason,
        source=source.spec.name,
        before=source.placement(old),
        target=landing.node.spec.name,
        after=landing.placement,
        spacers=(landing.spacer,) if landing.spacer else (),
    )
