"""The cluster as the API server and the agents describe it. It needs no scheduler."""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable

from numafit.cluster.labels import PodIndex
from numafit.cluster.node import MirroredNode
from numafit.cluster.rejection import rejection_of
from numafit.cluster.trust import Trust
from numafit.kube.objects import RUN, ClusterNode, ClusterPod, Service
from numafit.kubelet.rejection import is_rejection
from numafit.machine.cpuset import NO_CPUS
from numafit.render.state import LONG_POLL_SECONDS, AgentState
from numafit.scheduling.report import Rejection

log = logging.getLogger(__name__)

STALE_SECONDS = LONG_POLL_SECONDS + 15  # since an agent's last reply
FAILING_SECONDS = 5  # or since it began to fail; a restart takes less
_ENDED_SECONDS = 120  # for which a pod that has gone is remembered
_UNRECORDED_SECONDS = 60  # for a running pod to show in kubelet's record
_WRITE_SECONDS = 2  # for kubelet to finish writing its record
_REMEMBERED_OWNERS = 50_000


class Observer:
    """What the mirror tells of its changes. Spacers are left out, but for `node_changed`."""

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        pass

    def pod_admitted(self, pod: ClusterPod, node: MirroredNode) -> None:
        """Kubelet's record now has all of it."""

    def pod_gone(self, uid: str) -> None:
        pass

    def node_changed(self, name: str) -> None:
        pass


class Mirror:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.observers: list[Observer] = []
        self.nodes: dict[str, MirroredNode] = {}
        self.pods: dict[str, ClusterPod] = {}  # by UID
        self.unbound: dict[str, ClusterPod] = {}  # those of them that have no node
        self.index = PodIndex(self.pods)
        self.spacers: dict[str, ClusterPod] = {}  # they are no one's workload, so are kept apart
        self.spacer_namespace: str | None = None  # if known, a look-alike elsewhere is a pod
        self.services: dict[str, dict[str, Service]] = {}  # by namespace and name
        self.tainted: set[str] = set()  # nodes that pods would rather avoid
        self.gone: OrderedDict[str, float] = OrderedDict()  # pods lately deleted: when
        self.owners: OrderedDict[str, tuple[str, str | None]] = OrderedDict()  # workload and run
        self.rejections: dict[str, Rejection] = {}  # by pod UID, of those that we saw happen
        self.rejection_counts: Counter[tuple[str, str]] = Counter()  # by reason and resource

    def put_node(self, spec: ClusterNode) -> None:
        node = self._node(spec.name)
        if node.spec == spec:
            return
        node.spec, node.was_deleted = spec, False
        if any(taint.effect == "PreferNoSchedule" for taint in spec.taints):
            self.tainted.add(spec.name)
        else:
            self.tainted.discard(spec.name)
        self._touch(node)

    def delete_node(self, name: str) -> None:
        if node := self.nodes.get(name):
            node.spec, node.was_deleted, node.trust = None, True, Trust()
            self.tainted.discard(name)
            self._touch(node)

    def put_pod(self, pod: ClusterPod) -> None:
        is_spacer = pod.is_spacer and self.spacer_namespace in (None, pod.namespace)
        if is_spacer and pod.node and pod.uid not in self.pods:
            self.spacers[pod.uid] = pod
            self._touch(self._node(pod.node))
            return
        self.spacers.pop(pod.uid, None)
        self.gone.pop(pod.uid, None)
        old = self.pods.get(pod.uid)
        if old == pod:
            return
        self.pods[pod.uid] = pod
        self.index.update(old, pod)
        if old and old.node and old.node != pod.node:  # only a mirror pod's UID can move
            self._end(old, old.node)

        if pod.node is None:
            self.unbound[pod.uid] = pod
        else:
            self.unbound.pop(pod.uid, None)
            self._remember_owner(pod)
        for observer in self.observers:
            observer.pod_changed(old, pod)
        if pod.node and pod.has_ended:
            if old and not old.has_ended and is_rejection(pod.status_reason):
                self._note_rejection(pod, self._node(pod.node))
            self._end(pod, pod.node)
        elif pod.node:
            self._bind(pod, self._node(pod.node))

    def delete_pod(self, uid: str) -> None:
        if spacer := self.spacers.pop(uid, None):
            self._end(spacer, spacer.node or "")
            return
        pod = self.pods.pop(uid, None)
        if pod and pod.node:
            self._end(pod, pod.node)
        self.unbound.pop(uid, None)
        self.rejections.pop(uid, None)
        self.index.update(pod, None)
        self.gone[uid] = self.clock()
        for observer in self.observers:
            observer.pod_gone(uid)

    def put_service(self, service: Service) -> None:
        self.services.setdefault(service.namespace, {})[service.name] = service

    def delete_service(self, namespace: str, name: str) -> None:
        in_namespace = self.services.get(namespace, {})
        in_namespace.pop(name, None)
        if not in_namespace:
            self.services.pop(namespace, None)

    def services_in(self, namespace: str) -> Iterable[Service]:
        return self.services.get(namespace, {}).values()

    def put_state(self, name: str, state: AgentState) -> None:
        node = self._node(name)
        was_distrusted = node.trust.is_lost
        admitted = node.take_state(state)
        node.heard, node.stale = self.clock(), False
        node.problem = node.failing_since = None
        if node.trust.is_lost and not was_distrusted:
            log.warning("%s is distrusted: its kubelet keeps choosing other CPUs", name)
        for pod in admitted:
            self._announce_admission(pod, node)
        self._touch(node)

    def agent_failed(self, name: str, problem: str) -> None:
        node = self._node(name)
        node.failing_since = node.failing_since or self.clock()
        if node.problem != problem:
            node.problem = problem
            self._touch(node)

    def agent_gone(self, name: str) -> None:
        if node := self.nodes.get(name):
            self.agent_failed(name, "its pod is gone")
            node.problem = node.problem if node.agent else None

    def settle_first_listing(self) -> None:
        """Make up for what happened before we were watching."""
        for node in self.nodes.values():
            # A listing comes by name, but kubelet admits the pods that it finds oldest first.
            by_age = sorted(node.in_flight.items(), key=lambda item: node.pods[item[0]].created)
            node.in_flight = dict(by_age)
            # A static pod may have no mirror in the API, but its UID is a hash without dashes.
            for uid in node.entries.keys() - self.pods.keys():
                if "-" in uid:
                    node.ended.setdefault(uid, self.clock())
            self._touch(node)

    def expire(self) -> None:
        """Let time pass."""
        now = self.clock()
        while self.gone and now - next(iter(self.gone.values())) > _ENDED_SECONDS:
            self.gone.popitem(last=False)
        for node in list(self.nodes.values()):
            self._expire_agent(node, now)
            if node.in_flight or node.ended:
                self._expire_pods(node, now)
            if not (node.spec or node.pods or node.current or node.ended):
                del self.nodes[node.name]

    def _expire_agent(self, node: MirroredNode, now: float) -> None:
        if node.heard is None or node.stale:
            return
        is_failing = node.failing_since and now - node.failing_since > FAILING_SECONDS
        if is_failing or now - node.heard > STALE_SECONDS:
            node.stale = True
            self._touch(node)
        if node.half_written and now - node.heard > _WRITE_SECONDS:
            node.half_written = NO_CPUS  # no write takes this long, so someone holds them
            self._touch(node)

    def _expire_pods(self, node: MirroredNode, now: float) -> None:
        for uid, since in list(node.in_flight.items()):
            is_running = node.pods[uid].phase == "Running" and not node.stale
            if is_running and now - since > _UNRECORDED_SECONDS:
                del node.in_flight[uid]  # kubelet did not pin it after all
                self._touch(node)
        for uid, since in list(node.ended.items()):
            if now - since > _ENDED_SECONDS and uid not in node.entries:
                del node.ended[uid]

    def _node(self, name: str) -> MirroredNode:
        if name not in self.nodes:
            self.nodes[name] = MirroredNode(name)
        return self.nodes[name]

    def _touch(self, node: MirroredNode) -> None:
        for observer in self.observers:
            observer.node_changed(node.name)

    def _bind(self, pod: ClusterPod, node: MirroredNode) -> None:
        old = node.pods.get(pod.uid)
        node.pods[pod.uid] = pod
        if old is None:
            node.ended.pop(pod.uid, None)
            node.in_flight[pod.uid] = self.clock()
        if pod.uid in node.in_flight and node.is_recorded(pod):
            del node.in_flight[pod.uid]
            self._announce_admission(pod, node)
        elif old and old.request == pod.request:
            return
        self._touch(node)

    def _announce_admission(self, pod: ClusterPod, node: MirroredNode) -> None:
        for observer in self.observers:
            observer.pod_admitted(pod, node)

    def _end(self, pod: ClusterPod, name: str) -> None:
        node = self._node(name)
        node.pods.pop(pod.uid, None)
        node.in_flight.pop(pod.uid, None)
        if pod.request.why_shared is None or pod.request.devices:  # else no record can hold it
            node.ended.setdefault(pod.uid, self.clock())
        self._touch(node)

    def _note_rejection(self, pod: ClusterPod, node: MirroredNode) -> None:
        rejection = self.rejections[pod.uid] = rejection_of(pod, node, "rejection")
        self.rejection_counts[rejection.reason, rejection.resource or ""] += 1

    def _remember_owner(self, pod: ClusterPod) -> None:
        if pod.request.exclusive_cpus:
            self.owners[pod.uid] = pod.workload, pod.labels.get(RUN)
            if len(self.owners) > _REMEMBERED_OWNERS:
                self.owners.popitem(last=False)
