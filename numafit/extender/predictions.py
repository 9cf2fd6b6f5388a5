"""Comparing what we predicted for each pod with what kubelet then gave it."""

import logging
from collections import Counter
from collections.abc import Callable

from numafit.cluster.mirror import Observer
from numafit.cluster.node import MirroredNode
from numafit.extender.reservations import Reservation, Reservations, Stage
from numafit.kube.objects import ClusterPod
from numafit.kubelet.rejection import is_rejection
from numafit.machine.cpuset import CpuSet

log = logging.getLogger(__name__)


class Predictions(Observer):
    def __init__(self, reservations: Reservations) -> None:
        self.outcomes = Counter({"exact": 0, "wrong": 0})
        self.on_admitted: Callable[[ClusterPod, MirroredNode], None] = lambda *_: None
        self._reservations = reservations
        self._bound: dict[str, Reservation] = {}  # by pod UID, until kubelet answers
        # It must hear of a binding before the reservation is released.
        reservations.mirror.observers.insert(0, self)

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        reservation = self._reservations.by_pod.get(pod.uid)
        if reservation and reservation.node == pod.node and reservation.stage != Stage.NOMINATED:
            self._bound[pod.uid] = reservation
        ended = self._bound.pop(pod.uid, None) if pod.has_ended else None
        if ended and ended.predicted and is_rejection(pod.status_reason):
            self._count_as_wrong(ended, pod.status_reason)

    def pod_admitted(self, pod: ClusterPod, node: MirroredNode) -> None:
        if (reservation := self._bound.pop(pod.uid, None)) is None:
            return
        got = node.entries.get(pod.uid, {})
        if reservation.predicted == got:
            self.outcomes["exact"] += 1
        elif reservation.predicted:
            self._count_as_wrong(reservation, CpuSet.union(got.values()))
        self.on_admitted(pod, node)

    def pod_gone(self, uid: str) -> None:
        self._bound.pop(uid, None)

    def _count_as_wrong(self, reservation: Reservation, got: object) -> None:
        self.outcomes["wrong"] += 1
        predicted = CpuSet.union((reservation.predicted or {}).values())
        label, node = reservation.pod.label, reservation.node
        log.warning("wrong prediction for %s on %s: %s, and got %s", label, node, predicted, got)
