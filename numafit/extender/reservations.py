"""Room promised to pods that are not yet bound, and the fleet as it stands with those promises."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from numafit.cluster.mirror import Mirror, Observer
from numafit.cluster.node import MirroredNode, Replay
from numafit.cluster.status import NodeView
from numafit.kube.objects import ClusterNode, ClusterPod, Controller
from numafit.kube.selectors import LabelSelector
from numafit.scheduling.fleet import Fleet, Strategy
from numafit.scheduling.in_flight import Cpusets, pinned_cpusets
from numafit.scheduling.refusals import is_our_refusal

log = logging.getLogger(__name__)

_UNSEEN_SECONDS = 60  # for a reserved pod to show in the API


class Stage(Enum):
    NOMINATED = auto()  # the scheduler has preempted for it
    PLANNED = auto()  # its gang has a plan, which it has yet to be told
    SELECTED = auto()  # the scheduler has been given its node
    QUEUED = auto()  # the scheduler has asked us to bind it
    BINDING = auto()  # its turn has come, so kubelet will meet it before all the others


@dataclass(slots=True, eq=False)
class Reservation:
    pod: ClusterPod
    node: str
    stage: Stage
    since: float
    spacer: int = 0  # CPUs
    shape: str | None = None  # that its gang's members share
    awaits_gang: bool = False
    predicted: Cpusets | None = None  # by container; None unless that is exact


class Reservations(Observer):
    def __init__(self, mirror: Mirror, strategy: Strategy = "pack", max_spacer: int = 0) -> None:
        self.mirror, self.max_spacer = mirror, max_spacer
        self.by_pod: dict[str, Reservation] = {}  # by UID
        self.by_node: dict[str, list[Reservation]] = {}  # in the order that kubelet should meet
        self.changed: set[str] = set()  # nodes to look at again for the pods that wait
        self._fleet = Fleet(strategy, steers=max_spacer > 0)
        self._replays: dict[str, Replay] = {}  # of the nodes with reservations
        self._outdated: set[str] = set()  # nodes whose place in the fleet is out of date
        self._demanded: set[str] = set()  # pods that have been counted as demand
        self._unsteered: dict[str | None, float] = {}  # until when; None is every node
        mirror.observers.append(self)

    @property
    def fleet(self) -> Fleet:
        while self._outdated:
            name = self._outdated.pop()
            self._replays.pop(name, None)
            if replay := self.replay(name):
                self._fleet.put(replay.state)
                if name in self.by_node:
                    self._replays[name] = replay
            else:
                self._fleet.remove(name)
        return self._fleet

    def on(self, node: str) -> list[Reservation]:
        return self.by_node.get(node, [])

    def is_current(self, reservation: Reservation) -> bool:
        return self.by_pod.get(reservation.pod.uid) is reservation

    def node_of(self, pod: ClusterPod) -> str | None:
        reservation = self.by_pod.get(pod.uid)
        return reservation.node if reservation else pod.node

    def replay(self, name: str, without: Collection[str] = (), spacer: str = "") -> Replay | None:
        """The node after its pods in flight and its reservations, less the pods with these UIDs."""
        node = self.mirror.nodes.get(name)
        if node is None or node.spec is None:
            return None
        # Kubelet's record may show a reserved pod before our watch shows its binding.
        reserved = (reservation.pod.uid for reservation in self.on(name))
        replay = node.replay(node.spec, {*without, *reserved}, spacer)
        if self.max_spacer and not self._unsteered.keys() & {name, None}:
            replay = replace(replay, state=replace(replay.state, max_spacer=self.max_spacer))
        for reservation in self.on(name):
            if reservation.pod.uid not in without:
                replay = replay.then(reservation.pod, reservation.spacer)
        return replay

    def view(self, node: MirroredNode) -> NodeView | None:
        replay = self.replay(node.name)
        reserved = [each.pod for each in self.on(node.name)]
        return NodeView(node, replay, reserved) if replay else None

    def neighbours(
        self, wanted: LabelSelector | Controller
    ) -> Iterator[tuple[ClusterPod, ClusterNode]]:
        mirror = self.mirror
        unseen = [each.pod for uid, each in self.by_pod.items() if uid not in mirror.pods]
        for pod in (*mirror.index.narrowed(wanted), *unseen):
            node = mirror.nodes.get(self.node_of(pod) or "")
            if node and node.spec and not pod.has_ended:
                yield pod, node.spec

    def reserve(
        self, pod: ClusterPod, node: str, stage: Stage, spacer: int = 0
    ) -> Reservation | None:
        """None for a pod that is bound or gone: the scheduler's queue may lag behind our watch."""
        known, now = self.mirror.pods.get(pod.uid), self.mirror.clock()
        if pod.uid in self.mirror.gone or (known and known.node):
            return None
        self.release(pod.uid)
        state = self.fleet.nodes.get(node)
        reservation = Reservation(pod, node, stage, now, spacer)
        self.by_pod[pod.uid] = reservation
        self.by_node.setdefault(node, []).append(reservation)
        self.changed.add(node)
        if state:
            # It goes last, so the pods before it need no replay.
            replay = self._replays.get(node, Replay(state, {})).then(pod, spacer)
            self._replays[node] = replay
            self._fleet.put(replay.state)
            reservation.predicted = exact_cpusets(replay, pod.uid)
        return reservation

    def release(self, uid: str) -> None:
        if reservation := self.by_pod.pop(uid, None):
            on_node = self.by_node[reservation.node]
            on_node.remove(reservation)
            if not on_node:
                del self.by_node[reservation.node]
            self.node_changed(reservation.node)

    def begin_binding(self, reservation: Reservation) -> None:
        """Move it ahead of those whose turn has not come."""
        reservation.stage = Stage.BINDING
        on_node = self.by_node[reservation.node]
        on_node.remove(reservation)
        on_node.insert(sum(each.stage is Stage.BINDING for each in on_node), reservation)
        self.node_changed(reservation.node)

    def note_demand(self, pod: ClusterPod) -> None:
        is_new = pod.uid not in self._demanded and pod.uid not in self.mirror.gone
        if is_new and pod.request.exclusive_cpus:
            self._demanded.add(pod.uid)
            self._fleet.note_demand(pod.request.exclusive_cpus)

    def pause_steering(self, node: str | None, seconds: float) -> None:
        """On one node, or on all. Nodes are then ranked by what they give without a spacer."""
        self._unsteered[node] = self.mirror.clock() + seconds
        self._steering_changed(node)

    def expire(self, is_current: bool) -> None:
        """Let time pass. While the API server is away, its silence about a pod says nothing."""
        now = self.mirror.clock()
        for uid, reservation in list(self.by_pod.items()) if is_current else ():
            if now - reservation.since > _UNSEEN_SECONDS and uid not in self.mirror.pods:
                log.warning("the reservation of %s expired: no such pod", reservation.pod.label)
                self.pod_gone(uid)
        for node, until in list(self._unsteered.items()):
            if now >= until:
                del self._unsteered[node]
                self._steering_changed(node)

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        if pod.node or pod.terminating or pod.has_ended:
            self.release(pod.uid)
            if pod.node and not pod.has_ended:
                self.note_demand(pod)
            return
        reservation = self.by_pod.get(pod.uid)
        if reservation and reservation.stage is not Stage.NOMINATED:
            if reservation.stage is not Stage.SELECTED or not _has_failed(reservation.pod, pod):
                return
            log.info("the reservation of %s ended: %s", pod.label, pod.unscheduled)
        self.release(pod.uid)
        if pod.nominated_node and self._fleet.needs_prediction(pod.request):
            self.reserve(pod, pod.nominated_node, Stage.NOMINATED)

    def pod_gone(self, uid: str) -> None:
        self.release(uid)
        self._demanded.discard(uid)

    def node_changed(self, name: str) -> None:
        self._outdated.add(name)
        self.changed.add(name)

    def _steering_changed(self, node: str | None) -> None:
        for name in [node] if node else self.mirror.nodes:
            self.node_changed(name)


def exact_cpusets(replay: Replay, uid: str) -> Cpusets | None:
    """None unless the prediction is an exact one, and so fair to check."""
    prediction = replay.predictions.get(uid)
    if prediction is None or prediction.approximate or prediction.rejected:
        return None
    return pinned_cpusets(prediction) or None


def _has_failed(selected: ClusterPod, now: ClusterPod) -> bool:
    """No call says that scheduling failed. A refusal of ours is from an older attempt."""
    message = now.unscheduled
    return bool(message and message != selected.unscheduled and not is_our_refusal(message))
