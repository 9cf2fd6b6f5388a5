"""Moves that align split pods.

Kubelet hands out its lowest free CPUs, so one small hole can keep a whole node from aligning
anything, and the order of moves decides how many pods can be helped. Each step takes the move that
leaves the most aligned room for the pods still split. On `milan`, going worst first instead
aligns only a fifth of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from numafit.kube.request import PodRequest
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.machine.score import Score, excess
from numafit.scheduling.fit import pinned_part
from numafit.scheduling.plans.board import Board, Place
from numafit.scheduling.plans.plan import is_certain
from numafit.scheduling.preferences import has_preferences
from numafit.scheduling.report import PodReport

_DEPTH = 3  # pods of one size in a row, each worth half of the one before

_Wanted = frozenset[tuple[PodRequest, int]]  # sizes, and how many of each up to _DEPTH


class Split(NamedTuple):
    told: PodReport
    placement: Score


class _Landing(NamedTuple):
    placement: Score
    room_gained: float  # on the node where it lands; usually negative


def split_pods(board: Board) -> Iterator[Split]:
    for place in board.places.values():
        for told in place.pods:
            if (placement := place.placement(told)) and placement.aligned is False:
                yield Split(told, placement)


def best_move(
    board: Board, movable: list[Split], min_gain: float, is_safe: Callable[[Place], bool]
) -> PodReport | None:
    """One that lands aligned; or else one that lands better and opens aligned room for others."""
    counts = Counter(pinned_part(split.told.pod.request) for split in split_pods(board))
    wanted = frozenset((size, min(count, _DEPTH)) for size, count in counts.items())
    landings: dict[object, _Landing | None] = {}
    ranked = []
    for told, placement in movable:
        if (kind := _kind(board, told)) not in landings:
            landings[kind] = _landing(board, told, wanted, is_safe)
        if (landing := landings[kind]) and _is_better(landing.placement, placement, min_gain):
            source = board.places[told.node or ""]
            gained = (
                landing.room_gained + _worth(source, wanted, told.held) - _worth(source, wanted)
            )
            if landing.placement.aligned or gained > 0:
                ranked.append((not landing.placement.aligned, -gained, told.pod.label, told))
    return min(ranked, key=lambda rank: rank[:3])[3] if ranked else None


def _kind(board: Board, told: PodReport) -> object:
    """Pods of one kind would land in the same place."""
    pod, usage = told.pod, told.usage
    uses_more = usage and (usage.cpus * 1000 > pod.request.millicpus)
    minds_others = has_preferences(pod) or board.repels_any()
    if uses_more or minds_others or pod.claims or pod.is_replaced_after_it_ends:
        return pod.uid
    return pod.request, pod.require, repr(pod.constraints)


def _landing(
    board: Board, told: PodReport, wanted: _Wanted, is_safe: Callable[[Place], bool]
) -> _Landing | None:
    target = board.landing(told)
    if target is None or not is_safe(target) or not is_certain(target, target.pods[-1]):
        return None
    placement, before = target.placement(target.pods[-1]), board.places[target.node.name]
    # On its own node, what it frees is counted with the source.
    freed = told.held if target.node.name == told.node else NO_CPUS
    gained = _worth(target, wanted) - _worth(before, wanted, freed)
    return _Landing(placement, gained) if placement else None


def _is_better(new: Score, old: Score, min_gain: float) -> bool:
    gain = sum(old.badness[2:]) - sum(new.badness[2:])
    return new.excess < old.excess and gain >= min_gain - 1e-9


def _worth(place: Place, wanted: _Wanted, more: CpuSet = NO_CPUS) -> float:
    if not (place.model and place.room) or place.node.cordoned:
        return 0
    return _worth_of(place.model, place.room.cpus | more, wanted)


@lru_cache(maxsize=1 << 16)
def _worth_of(model: KubeletModel, free: CpuSet, wanted: _Wanted) -> float:
    worth = 0.0
    for size, count in wanted:
        room = FreeResources(free)
        for depth in range(count):
            seen = predict(model, room, size)
            if seen.rejected or any(excess(model.topology, seen.cpus)):
                break
            worth, room = worth + 0.5**depth, seen.free
    return worth
