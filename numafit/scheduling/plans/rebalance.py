"""Moves that align split pods, or relieve a node that is overloaded on its means."""

from collections.abc import Iterator

from numafit.kube.usage import MEAN_SECONDS
from numafit.scheduling.plans.align import best_move, split_pods
from numafit.scheduling.plans.board import Board, Place
from numafit.scheduling.plans.movable import Movability, Rules
from numafit.scheduling.plans.plan import OVERLOAD, Left, Move, Plan, lands_aligned, move_of, totals
from numafit.scheduling.report import ClusterReport, PodReport

MIN_GAIN = 0.05


def rebalance(
    report: ClusterReport,
    rules: Rules,
    min_gain: float = MIN_GAIN,
    overload: float = OVERLOAD,
    max_moves: int | None = None,
) -> Plan:
    """No pod moves twice."""
    planner = _Planner(Board(report, rules.volumes), Movability(report, rules), min_gain, overload)
    before, moves = totals(planner.board, overload), list[Move]()
    if max_moves != 0:
        for move in planner.moves():
            moves.append(move)
            if len(moves) == max_moves:
                break
    after = totals(planner.board, overload)
    left = tuple(Left(name, reason) for name, reason in sorted(planner.left.items()))
    return Plan(kind="rebalance", moves=tuple(moves), left=left, before=before, after=after)


class _Planner:
    def __init__(
        self, board: Board, movability: Movability, min_gain: float, overload: float
    ) -> None:
        self.board, self._movability = board, movability
        self._min_gain, self._overload = min_gain, overload
        self._moved: set[str] = set()
        self.left: dict[str, str] = {}

    def moves(self) -> Iterator[Move]:
        # A move frees room that an earlier pod may have lacked, so go round until none is made.
        made = -1
        while made != (made := len(self._moved)):
            self.left = {}
            yield from self._align()
            for name in sorted(self.board.places):
                yield from self._relieve(name)

    def _align(self) -> Iterator[Move]:
        movable = []
        for split in split_pods(self.board):
            if split.told.pod.uid not in self._moved:
                reason = self._movability.why_not(split.told)
                self.left[split.told.pod.label] = reason or "no better landing is predicted"
                movable += [] if reason else [split]
        while told := best_move(self.board, movable, self._min_gain, self._has_headroom):
            movable = [split for split in movable if split.told is not told]
            if new := self.board.move(told, lambda place, _: self._has_headroom(place)):
                self._moved.add(told.pod.uid)
                del self.left[told.pod.label]
                yield move_of(self.board, told, new, "split")

    def _relieve(self, name: str) -> Iterator[Move]:
        while (load := self._settled_load(place := self.board.places[name])) > self._overload:
            gains = [
                (load - (place.without_pod(told).load or 0), told)
                for told in place.pods
                if told.pod.uid not in self._moved and not self._movability.why_not(told)
            ]
            # The smallest pod that is enough, or else the largest.
            needed = load - self._overload
            gains.sort(key=lambda pair: (pair[0] < needed, abs(pair[0] - needed)))
            for told in (told for gain, told in gains if gain >= self._min_gain):
                if new := self.board.move(
                    told, lambda p, n: n.node != name and self._is_safe(p, n)
                ):
                    self._moved.add(told.pod.uid)
                    yield move_of(self.board, told, new, "overload")
                    break
            else:
                self.left[name] = f"it is {load:.0%} loaded, and no move is predicted to relieve it"
                return

    def _is_safe(self, place: Place, new: PodReport) -> bool:
        return lands_aligned(place, new) and self._has_headroom(place)

    def _has_headroom(self, place: Place) -> bool:
        return (place.load or 0) <= self._overload

    @staticmethod
    def _settled_load(place: Place) -> float:
        """A mean over a minute or two is no reason to evict."""
        is_settled = place.usage and place.usage.seconds >= MEAN_SECONDS / 2
        return (place.load or 0) if is_settled else 0
