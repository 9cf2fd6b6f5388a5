"""The cluster's view: pods and nodes from the API, states from agents, and our reservations."""

import logging
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import takewhile

from numafit.cluster.labels import LabelIndex
from numafit.extender.ledger import Flight, Ledger
from numafit.kube.objects import RUN, ClusterNode, ClusterPod
from numafit.kube.selectors import LabelSelector
from numafit.kubelet.rejection import is_rejection
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.render.state import LONG_POLL_SECONDS, AgentState
from numafit.scheduling.fleet import Fleet, Strategy
from numafit.scheduling.rule import is_our_refusal

log = logging.getLogger(__name__)

STALE_SECONDS = LONG_POLL_SECONDS + 15  # since an agent's last reply
FAILING_SECONDS = 5  # or since it began to fail; a restart takes less
_MEMORY_SECONDS = 120  # of a pod that has gone, or that a node rejected
_UNSEEN_SECONDS = 60  # for a reserved pod to show in the API, or a running one in a record
_LAG_SECONDS = 2  # for a binding to show in the watch, or kubelet to finish writing its record
_BURST_SECONDS = 0.05  # between bindings
_REMEMBERED_OWNERS = 50_000


class ClusterView:
    def __init__(self, strategy: Strategy = "pack", clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.pods: dict[str, ClusterPod] = {}
        self.ledgers: dict[str, Ledger] = {}
        self.tainted: set[str] = set()  # nodes that pods would rather avoid
        self.rejecting: set[str] = set()  # nodes that have lately rejected a pod
        self.changed: set[str] = set()  # nodes to look at again for the pods that wait
        self.predictions = Counter({"exact": 0, "wrong": 0})
        self.owners: OrderedDict[str, tuple[str, str | None]] = OrderedDict()  # workload and run
        self.on_gone: Callable[[str], None] = lambda _: None
        self.on_bound: Callable[[], None] = lambda: None  # when a reservation is taken up
        self._fleet = Fleet(strategy)
        self._stale: set[str] = set()  # nodes whose place in the fleet is out of date
        self._flying: dict[str, Ledger] = {}  # by pod UID
        self._labels = LabelIndex(self.pods)
        self._gone: OrderedDict[str, float] = OrderedDict()
        self._latest_reserved: deque[str] = deque(maxlen=32)
        self._last_bound = 0.0
        self._demanded: set[str] = set()

    @property
    def fleet(self) -> Fleet:
        for name in self._stale:
            ledger = self.ledgers.get(name)
            if ledger and ledger.node:
                self._fleet.put(ledger.candidate(ledger.node))
            else:
                self._fleet.remove(name)
        self._stale.clear()
        return self._fleet

    def flights(self) -> Iterator[Flight]:
        return (ledger.flights[uid] for uid, ledger in self._flying.items())

    def node_of(self, pod: ClusterPod) -> str | None:
        ledger = self._flying.get(pod.uid)
        return ledger.name if ledger else pod.node

    def nodes_binding(self) -> set[str]:
        """In the midst of a burst, the nodes whose newest pod is not yet bound."""
        if self.clock() - self._last_bound > _BURST_SECONDS:
            return set()
        flights = ((self._flying.get(uid), uid) for uid in self._latest_reserved)
        return {ledger.name for ledger, uid in flights if ledger and ledger.flights[uid].reserved}

    def follows_a_reservation(self, uid: str) -> bool:
        """Whether a pod that was given the same node just before is still unbound."""
        ledger, recently = self._flying.get(uid), self.clock() - _LAG_SECONDS
        earlier = takewhile(lambda f: f.pod.uid != uid, ledger.flights.values() if ledger else ())
        return any(flight.reserved and flight.since > recently for flight in earlier)

    def put_node(self, node: ClusterNode) -> None:
        ledger = self._ledger(node.name)
        if ledger.node != node:
            ledger.node = node
            is_tainted = any(taint.effect == "PreferNoSchedule" for taint in node.taints)
            (self.tainted.add if is_tainted else self.tainted.discard)(node.name)
            self.touch(ledger)

    def delete_node(self, name: str) -> None:
        if ledger := self.ledgers.get(name):
            ledger.node, ledger.distrusted = None, False
            for uid in [uid for uid in ledger.flights if uid not in ledger.pods]:
                self.release(uid)
            self.tainted.discard(name)
            self.touch(ledger)

    def put_pod(self, pod: ClusterPod) -> None:
        old, self.pods[pod.uid] = self.pods.get(pod.uid), pod
        self._gone.pop(pod.uid, None)
        if old == pod:
            return
        if old is None or old.labels != pod.labels:
            self._labels.update(old, pod)
        if old and old.node and old.node != pod.node:  # only a mirror pod's UID can move
            self._end(old, old.node)
        if pod.node and pod.has_ended:
            self._end(pod, pod.node)
        elif pod.node:
            self._bind(pod, pod.node, is_new=not old or old.node != pod.node)
        else:
            self._pend(pod)

    def delete_pod(self, uid: str) -> None:
        if (pod := self.pods.pop(uid, None)) and pod.node:
            self._end(pod, pod.node)
        self.release(uid)
        self._labels.update(pod, None)
        self._demanded.discard(uid)
        self._gone[uid] = self.clock()
        self.on_gone(uid)

    def note_demand(self, pod: ClusterPod) -> None:
        if (
            pod.request.exclusive_cpus
            and pod.uid not in self._demanded
            and pod.uid not in self._gone
        ):
            self._demanded.add(pod.uid)
            self._fleet.note_demand(pod.request)

    def reserve(self, pod: ClusterPod, node: str, require: str | None) -> None:
        known = self.pods.get(pod.uid)
        # The scheduler's queue may lag behind our watch, as well as run ahead of it.
        if pod.uid not in self._gone and not (known and known.node):
            flight = Flight(pod, self.clock(), require, reserved=True)
            self._board(ledger := self._ledger(node), flight)
            self._latest_reserved.append(pod.uid)
            flight.predicted = ledger.prediction_for(pod.uid)

    def release(self, uid: str, unless_bound: bool = False) -> Flight | None:
        ledger = self._flying.get(uid)
        if ledger is None or (unless_bound and uid in ledger.pods):
            return None
        del self._flying[uid]
        self.touch(ledger)
        return ledger.flights.pop(uid)

    def put_state(self, name: str, state: AgentState) -> None:
        ledger = self._ledger(name)
        for flight in ledger.take_state(state):
            del self._flying[flight.pod.uid]
            self._count(flight, ledger)
        ledger.heard, ledger.stale = self.clock(), False
        ledger.problem = ledger.failing_since = None
        self.touch(ledger)

    def agent_failed(self, name: str, problem: str) -> None:
        ledger = self._ledger(name)
        ledger.problem, ledger.failing_since = problem, ledger.failing_since or self.clock()
        self._stale.add(name)

    def agent_gone(self, name: str) -> None:
        if ledger := self.ledgers.get(name):
            self.agent_failed(name, "its pod is gone")
            ledger.problem = ledger.problem if ledger.state else None

    def order_by_age(self) -> None:
        """A listing comes by name. Kubelet admits the pods that it finds waiting oldest first."""
        for ledger in self.ledgers.values():
            flights = sorted(ledger.flights.values(), key=lambda f: (not f.pod.node, f.pod.created))
            ledger.flights = {flight.pod.uid: flight for flight in flights}
            self.touch(ledger)

    def neighbours(self, selector: LabelSelector) -> Iterator[tuple[ClusterPod, ClusterNode]]:
        unseen = [flight.pod for flight in self.flights() if flight.pod.uid not in self.pods]
        for pod in (*self._labels.narrowed(selector), *unseen):
            ledger = self.ledgers.get(self.node_of(pod) or "")
            if ledger and ledger.node and not pod.has_ended:
                yield pod, ledger.node

    def touch(self, ledger: Ledger) -> None:
        self._stale.add(ledger.name)
        self.changed.add(ledger.name)

    def expire(self, is_current: bool) -> None:
        """Let time pass. While the API server is away, its silence about a pod says nothing."""
        now = self.clock()
        while self._gone and now - next(iter(self._gone.values())) > _MEMORY_SECONDS:
            self._gone.popitem(last=False)
        for flight in [f for f in self.flights() if now - f.since > _UNSEEN_SECONDS]:
            uid, ledger = flight.pod.uid, self._flying[flight.pod.uid]
            never_pinned = flight.pod.phase == "Running" and not ledger.stale
            if never_pinned or (is_current and uid not in self.pods):
                self.release(uid)
            if uid not in self.pods:
                self._demanded.discard(uid)
        for ledger in list(self.ledgers.values()):
            self._expire_ledger(ledger, now)

    def _expire_ledger(self, ledger: Ledger, now: float) -> None:
        is_failing = ledger.failing_since and now - ledger.failing_since > FAILING_SECONDS
        if ledger.heard and not ledger.stale and (is_failing or now - ledger.heard > STALE_SECONDS):
            ledger.stale = True
            self.touch(ledger)
        if ledger.in_transit and now - (ledger.heard or 0) > _LAG_SECONDS:
            ledger.in_transit = NO_CPUS  # no write takes this long, so someone holds them
            self.touch(ledger)
        if ledger.ended:
            old = [uid for uid, since in ledger.ended.items() if now - since > _MEMORY_SECONDS]
            for uid in (uid for uid in old if uid not in ledger.entries):
                del ledger.ended[uid]
        if ledger.rejections and now - max(ledger.rejections.values()) > _MEMORY_SECONDS:
            ledger.rejections.clear()
            self.rejecting.discard(ledger.name)
        if not (ledger.node or ledger.pods or ledger.flights) and (
            ledger.stale or not ledger.state
        ):
            del self.ledgers[ledger.name]
            self.rejecting.discard(ledger.name)

    def _ledger(self, name: str) -> Ledger:
        return self.ledgers.get(name) or self.ledgers.setdefault(name, Ledger(name))

    def _board(self, ledger: Ledger, flight: Flight) -> None:
        self.release(flight.pod.uid)
        ledger.board(flight)
        self._flying[flight.pod.uid] = ledger
        self.touch(ledger)

    def _pend(self, pod: ClusterPod) -> None:
        ledger = self._flying.get(pod.uid)
        flight = ledger.flights[pod.uid] if ledger else None
        if flight and flight.reserved:
            # No call says that scheduling failed. A refusal of ours is from an older attempt.
            said = pod.unscheduled
            has_failed = said and said != flight.pod.unscheduled and not is_our_refusal(said)
            if not (has_failed or pod.terminating or pod.has_ended):
                return
        self.release(pod.uid)
        if pod.nominated_node and pod.request.exclusive_cpus and not pod.terminating:
            flight = Flight(pod, self.clock(), pod.requirement(self.clock()))
            self._board(self._ledger(pod.nominated_node), flight)

    def _bind(self, pod: ClusterPod, node: str, is_new: bool) -> None:
        ledger = self._ledger(node)
        old, ledger.pods[pod.uid] = ledger.pods.get(pod.uid), pod
        if not old or old.request != pod.request:
            ledger.ended.pop(pod.uid, None)
            self.touch(ledger)
        if not pod.request.exclusive_cpus:
            return
        self._remember_owner(pod)
        if not is_new:
            if flight := ledger.flights.get(pod.uid):
                flight.pod = pod
            return
        self.note_demand(pod)
        promised = ledger.flights.get(pod.uid)
        if self.release(pod.uid):
            self._last_bound = self.clock()
            self.on_bound()
        flight = Flight(pod, self.clock(), pod.requirement(self.clock()))
        flight.predicted = promised.predicted if promised else None
        if ledger.is_recorded(pod):
            self._count(flight, ledger)
        else:
            self._board(ledger, flight)

    def _end(self, pod: ClusterPod, node: str) -> None:
        ledger, flight = self._ledger(node), self.release(pod.uid)
        was_live = ledger.pods.pop(pod.uid, None)
        if pod.request.exclusive_cpus:
            self._remember_owner(pod)
        if (was_live or flight) and is_rejection(pod.status_reason):
            ledger.rejections[pod.namespace, pod.workload] = self.clock()
            self.rejecting.add(node)
            self.predictions["wrong"] += bool(flight and flight.predicted)
        if pod.request.why_shared is None:  # the memory manager records every Guaranteed pod
            ledger.ended.setdefault(pod.uid, self.clock())
        self.touch(ledger)

    def _count(self, flight: Flight, ledger: Ledger) -> None:
        if not flight.predicted:
            return
        told = flight.predicted, ledger.entries[flight.pod.uid]
        self.predictions["exact" if told[0] == told[1] else "wrong"] += 1
        if told[0] != told[1]:
            lists = (CpuSet.union(cpusets.values()) for cpusets in told)
            log.info("%s on %s: predicted %s, got %s", flight.pod.label, ledger.name, *lists)

    def _remember_owner(self, pod: ClusterPod) -> None:
        self.owners[pod.uid] = pod.workload, pod.labels.get(RUN)
        if len(self.owners) > _REMEMBERED_OWNERS:
            self.owners.popitem(last=False)
