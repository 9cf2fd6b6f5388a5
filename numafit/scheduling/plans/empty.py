"""Emptying nodes: one that is lost, or as many as can be spared."""

from collections.abc import Iterable, Mapping

from numafit.errors import InputError
from numafit.kube.request import largest_first
from numafit.scheduling.plans.board import Board, Place
from numafit.scheduling.plans.movable import Movability, Rules, why_volumes_hold
from numafit.scheduling.plans.plan import (
    Emptied,
    Left,
    Move,
    Plan,
    lands_aligned,
    move_of,
    tenants,
    totals,
)
from numafit.scheduling.report import ClusterReport, PodReport

RunTimes = Mapping[tuple[str, str], float]  # median seconds, by namespace and workload


def recover(report: ClusterReport, rules: Rules, name: str, evicting: bool = False) -> Plan:
    """Where a node's pods would land. If we are `evicting`, only those that we may touch."""
    board, movability = Board(report, rules.volumes), Movability(report, rules)
    if name not in board.places:
        raise InputError(f"the cluster has no node {name!r}")
    before, moves, left = totals(board), [], []
    board.cordon(name)
    for told in _in_order(board.places[name]):
        pod = told.pod
        if pod.controller is None or (evicting and movability.why_not(told)):
            left.append(Left(pod.label, movability.why_not(told) or ""))
        elif reason := why_volumes_hold(pod, rules):
            left.append(Left(pod.label, reason))
        elif new := board.move(told):
            moves.append(move_of(board, told, new, "recover"))
        else:
            left.append(Left(pod.label, "it would not fit"))
    emptied = (Emptied(name, board.places[name].node.millicpus / 1000),)
    return Plan(
        kind="recover",
        moves=tuple(moves),
        emptied=emptied,
        left=tuple(left),
        before=before,
        after=totals(board),
    )


def compact(report: ClusterReport, rules: Rules, run_times: RunTimes, keep_nodes: int = 1) -> Plan:
    """The least used nodes are tried first. One that has taken a pod stays, so none moves twice."""
    board, movability = Board(report, rules.volumes), Movability(report, rules)
    before, moves, emptied, left = totals(board), list[Move](), list[Emptied](), []
    places = [p for p in board.places.values() if p.node.ready and not p.node.keep]
    # A cordoned node that still has pods comes first: an interrupted run left it so.
    places = [place for place in places if tenants(place) or not place.node.cordoned]
    places.sort(key=lambda p: (not p.node.cordoned, _cpus(tenants(p)), p.node.name))
    for name in (place.node.name for place in places):
        others = [
            p for n, p in board.places.items() if n != name and p.node.ready and not p.node.cordoned
        ]
        if len(others) < keep_nodes or any(move.target == name for move in moves):
            continue
        place, undo = board.places[name], dict(board.places)
        own, problem = _evacuate(board, movability, name)
        if problem:
            board.restore(undo)
            left.append(Left(name, problem))
        else:
            moves += own
            emptied.append(_costs(place, report.time, run_times))
    return Plan(
        kind="compact",
        moves=tuple(moves),
        emptied=tuple(emptied),
        left=tuple(left),
        before=before,
        after=totals(board),
    )


def _in_order(place: Place) -> list[PodReport]:
    return sorted(
        tenants(place), key=lambda told: (largest_first(told.pod.request), told.pod.label)
    )


def _evacuate(board: Board, movability: Movability, name: str) -> tuple[list[Move], str | None]:
    pods = _in_order(board.places[name])
    for told in pods:
        if reason := movability.why_not(told):
            return [], f"{told.pod.label} stays: {reason}"
    board.cordon(name)
    moves = []
    for told in pods:
        # Filling an empty node to empty this one would save nothing.
        new = board.move(
            told, lambda place, new: len(tenants(place)) > 1 and lands_aligned(place, new)
        )
        if new is None:
            return [], f"{told.pod.label} has no aligned landing on a node in use"
        moves.append(move_of(board, told, new, "compact"))
    return moves, None


def _cpus(pods: Iterable[PodReport]) -> float:
    return sum(told.pod.request.millicpus for told in pods) / 1000


def _costs(place: Place, now: float, run_times: RunTimes) -> Emptied:
    pods, cpus = [told.pod for told in tenants(place)], place.node.millicpus / 1000
    if any(pod.started is None for pod in pods):
        return Emptied(place.node.name, cpus)
    ages = [max(0, now - (pod.started or now)) / 3600 for pod in pods]
    sizes = [pod.request.millicpus / 1000 for pod in pods]
    lost = round(sum(size * age for size, age in zip(sizes, ages, strict=True)), 1)
    if any((pod.namespace, pod.workload) not in run_times for pod in pods):
        return Emptied(place.node.name, cpus, lost)
    rest = [
        max(0, run_times[p.namespace, p.workload] / 3600 - age)
        for p, age in zip(pods, ages, strict=True)
    ]
    drain = max(rest, default=0.0)
    idle = cpus * drain - sum(size * hours for size, hours in zip(sizes, rest, strict=True))
    return Emptied(place.node.name, cpus, lost, round(drain, 2), round(idle, 1))
