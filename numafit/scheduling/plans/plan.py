"""A plan. Field names are the public JSON keys."""

from msgspec import Struct

from numafit.machine.score import Score
from numafit.scheduling.plans.board import Board, Place
from numafit.scheduling.report import PodReport

OVERLOAD = 0.9


class Move(Struct, frozen=True, kw_only=True):
    pod: str
    uid: str
    reason: str
    source: str
    before: Score | None
    target: str  # predicted
    after: Score | None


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
    kind: str
    moves: tuple[Move, ...]
    emptied: tuple[Emptied, ...] = ()  # cordoned before their pods are moved
    left: tuple[Left, ...]
    before: Totals
    after: Totals


def totals(board: Board, overload: float = OVERLOAD) -> Totals:
    places = board.places.values()
    placements = [place.placement(told) for place in places for told in place.pods]
    loads = [load for place in places if (load := place.load) is not None]
    return Totals(
        nodes_in_use=sum(bool(tenants(place)) for place in places),
        pinned_pods=sum(placement is not None for placement in placements),
        split_pods=sum(placement.aligned is False for placement in placements if placement),
        overloaded_nodes=sum(load > overload for load in loads) if loads else None,
    )


def tenants(place: Place) -> list[PodReport]:
    """The pods that keep a node in use."""
    return [
        told for told in place.pods if not told.pod.belongs_to_node and not told.pod.terminating
    ]


def move_of(board: Board, old: PodReport, new: PodReport, reason: str) -> Move:
    source, target = board.places[old.node or ""], board.places[new.node or ""]
    return Move(
        pod=old.pod.label,
        uid=old.pod.uid,
        reason=reason,
        source=source.node.name,
        before=source.placement(old),
        target=target.node.name,
        after=target.placement(new),
    )


def is_certain(place: Place, told: PodReport) -> bool:
    """An approximate or unpredicted landing is not worth an eviction."""
    return (
        place.model is not None
        and not place.model.standing_doubts
        and place.model.depends_on_cpus_alone(told.pod.request)
    )


def lands_aligned(place: Place, told: PodReport) -> bool:
    if not told.pod.request.exclusive_cpus:
        return True
    placement = place.placement(told)
    return bool(placement and placement.aligned and is_certain(place, told))
