"""The answers to kube-scheduler's questions, from memory alone."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from numafit.extender.view import ClusterView
from numafit.kube.objects import ClusterPod
from numafit.scheduling import rule
from numafit.scheduling.costs import PendingPod
from numafit.scheduling.explain import Situation, situation
from numafit.scheduling.fit import fit_of, size_of
from numafit.scheduling.in_flight import order_matters
from numafit.scheduling.preferences import has_preferences, penalties

AGENT_GRACE_SECONDS = 20  # from a node turning ready until we place pinned pods there blind
_REMEMBERED_DECISIONS = 2000


@dataclass(frozen=True, slots=True)
class Decision:
    ask: PendingPod
    situation: Situation
    offered: int


@dataclass(frozen=True, slots=True)
class Waiting:
    pod: ClusterPod
    require: str | None
    offered: frozenset[str] | None  # None if it was refused before we started
    since: float


class Decider:
    def __init__(self, view: ClusterView, expects_agent: Callable[[str], bool]) -> None:
        self.view, self._expects_agent = view, expects_agent
        self.decisions: OrderedDict[str, Decision] = OrderedDict()
        self.waiting: dict[str, Waiting] = {}
        self.in_grace: set[str] = set()  # nodes refused for the time being
        self._last_refused: frozenset[str] = frozenset()  # pods in a backlog share one copy
        view.on_gone = self.forget

    def forget(self, uid: str) -> None:
        self.decisions.pop(uid, None)
        self.waiting.pop(uid, None)

    def select(self, pod: ClusterPod, offered: set[str]) -> rule.Choice:
        """Choose one node for a pinned pod, and reserve it."""
        ask = self._begin(pod, offered)
        if pod.bad_annotation:
            return rule.Choice(None, dict.fromkeys(offered, pod.bad_annotation))
        fleet = self.view.fleet
        choice = rule.choose(fleet, ask, offered, lambda name: self.veto(pod, ask.require, name))
        if choice.node is None:
            self._wait(pod, ask, offered)
            return choice
        seen = situation(fleet, ask, offered, choice.node)
        self.decisions[pod.uid] = Decision(seen.narrowed(ask), seen, len(offered))
        if len(self.decisions) > _REMEMBERED_DECISIONS:
            self.decisions.popitem(last=False)
        self.view.reserve(pod, choice.node, ask.require)
        return choice

    def filter(self, pod: ClusterPod, offered: set[str]) -> dict[str, str]:
        """The nodes to drop, with reasons. Nothing is reserved."""
        if pod.bad_annotation:
            return dict.fromkeys(offered, pod.bad_annotation)
        ask = self._begin(pod, offered)
        index = self.view.fleet.index_for(pod.request)
        reasons = ((n, rule.why_refused(ask, index, n) or self._awaits_agent(n)) for n in offered)
        refusals = {name: reason for name, reason in reasons if reason}
        if len(refusals) == len(offered):
            self._wait(pod, ask, offered)
        return refusals

    def prioritize(self, pod: ClusterPod, offered: set[str]) -> dict[str, int]:
        """The scheduler weighs the pod's preferences itself."""
        return rule.scores(
            self.view.fleet, PendingPod(pod.request, pod.requirement(self.view.clock())), offered
        )

    def preempt(self, pod: ClusterPod, victims: Mapping[str, Collection[str]]) -> list[str]:
        """The nodes that we would accept once their victims are gone."""
        if not pod.request.exclusive_cpus:
            return list(victims)
        require, accepted = pod.requirement(self.view.clock()), []
        for name, uids in victims.items() if not pod.bad_annotation else ():
            ledger, model, room = self.view.ledgers.get(name), None, None
            if ledger and ledger.node:
                node = ledger.candidate(ledger.node, {pod.uid, *uids})
                model, room = node.model, node.room
            tier = fit_of(model, room, size_of(pod.request, True)).tier
            if tier and tier.meets(require) and not self._awaits_agent(name):
                accepted.append(name)
        return accepted

    def ask(self, pod: ClusterPod, offered: Collection[str]) -> PendingPod:
        view = self.view
        weighed = offered if has_preferences(pod) else [n for n in view.tainted if n in offered]
        ledgers = filter(None, map(view.ledgers.get, weighed))
        nodes = [ledger.node for ledger in ledgers if ledger.node]
        return PendingPod(
            pod.request,
            pod.requirement(view.clock()),
            penalties(pod, nodes, view.neighbours) if nodes else {},
            {
                n
                for n in view.rejecting
                if (pod.namespace, pod.workload) in view.ledgers[n].rejections
            },
            view.nodes_binding(),
        )

    def veto(self, pod: ClusterPod, require: str | None, name: str) -> str | None:
        ledger, node = self.view.ledgers.get(name), self.view.fleet.nodes.get(name)
        if ledger and ledger.flights and node and node.model and (room := ledger.room()):
            earlier = [(flight.pod.request, flight.require) for flight in ledger.flights.values()]
            if order_matters(node.model, room, earlier, (pod.request, require)):
                return rule.STILL_ADMITTING
        return self._awaits_agent(name)

    def due_to_wake(self) -> Iterator[ClusterPod]:
        """Waiting pods for which room has appeared, or whose requirement has lapsed."""
        view, now = self.view, self.view.clock()
        graced, self.in_grace = self.in_grace, set()
        changed = view.changed | {name for name in graced if not self._awaits_agent(name)}
        view.changed = set()
        roomy: dict[object, list[str]] = {}
        for uid, waiting in list(self.waiting.items()):
            pod = view.pods.get(uid)
            if pod is None or pod.node or pod.terminating:
                if pod or now - waiting.since > AGENT_GRACE_SECONDS:
                    del self.waiting[uid]
                continue
            if (key := (pod.request, waiting.require)) not in roomy:
                roomy[key] = [
                    name for name in changed if self._has_room(pod, waiting.require, name)
                ]
            has_room = any(
                waiting.offered is None or name in waiting.offered for name in roomy[key]
            )
            if has_room or pod.requirement(now) != waiting.require:
                del self.waiting[uid]
                yield pod

    def adopt_refused_pods(self) -> None:
        """After a restart, those that an earlier run refused are known by the scheduler's words."""
        for pod in self.view.pods.values():
            if not pod.node and rule.is_our_refusal(pod.unscheduled or ""):
                self.waiting.setdefault(pod.uid, Waiting(pod, pod.require, None, self.view.clock()))

    def _begin(self, pod: ClusterPod, offered: set[str]) -> PendingPod:
        self.view.release(pod.uid, unless_bound=True)
        self.forget(pod.uid)
        self.view.note_demand(pod)
        return self.ask(pod, offered)

    def _wait(self, pod: ClusterPod, ask: PendingPod, offered: set[str]) -> None:
        if offered != self._last_refused:
            self._last_refused = frozenset(offered)
        self.waiting[pod.uid] = Waiting(pod, ask.require, self._last_refused, self.view.clock())

    def _has_room(self, pod: ClusterPod, require: str | None, name: str) -> bool:
        fleet = self.view.fleet
        refusal = rule.why_refused(
            PendingPod(pod.request, require), fleet.index_for(pod.request), name
        )
        return name in fleet.nodes and not (refusal or self.veto(pod, require, name))

    def _awaits_agent(self, name: str) -> str | None:
        ledger = self.view.ledgers.get(name)
        if not ledger or not ledger.node or ledger.heard or not self._expects_agent(name):
            return None
        if (
            not -AGENT_GRACE_SECONDS
            < self.view.clock() - ledger.node.ready_since
            < AGENT_GRACE_SECONDS
        ):
            return None
        self.in_grace.add(name)
        return rule.AWAITING_AGENT
