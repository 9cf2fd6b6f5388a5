"""The answers to kube-scheduler's questions, from memory alone."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Set
from functools import partial
from typing import NamedTuple

from numafit.cluster.mirror import Observer
from numafit.extender.gang_planner import GangPlanner
from numafit.extender.gangs import Gangs
from numafit.extender.hold import Hold
from numafit.extender.outbox import Outbox
from numafit.extender.rejections import Rejections
from numafit.extender.reservations import Reservations, Stage
from numafit.extender.waiting import WaitingPods
from numafit.kube.objects import GANG_SIZE, REQUIRE, ClusterPod
from numafit.logs import DECISIONS
from numafit.scheduling import refusals
from numafit.scheduling.choice import SMALL_FLEET, Choice, choose, scores
from numafit.scheduling.explain import Decision
from numafit.scheduling.fit import UNPREDICTED, fit_of
from numafit.scheduling.in_flight import order_matters
from numafit.scheduling.preferences import has_preferences, penalties, replicas_of
from numafit.scheduling.ranking import PendingPod

log = logging.getLogger(__name__)
decisions_log = logging.getLogger(DECISIONS)

AGENT_GRACE_SECONDS = 20  # from a node turning ready until we place pinned pods there blind
FAILING_SECONDS = 10  # a pod that is retried so long after it first had a node keeps failing
DEFER_SECONDS = 3  # the longest that a pod is kept back for a node that has a spacer on it
_SPACER_LIFE_SECONDS = 60  # an older one is stuck, or only looks like a spacer
_REMEMBERED_DECISIONS = 2000


class Answer(NamedTuple):
    nodes: Collection[str]  # that the scheduler may use
    refusals: dict[str, str]  # reasons by node; complete where no node is left


class Decider(Observer):
    def __init__(
        self,
        reservations: Reservations,
        expects_agent: Callable[[str], bool],
        scheduler_name: str = "numafit",
    ) -> None:
        self.reservations, self.mirror = reservations, reservations.mirror
        self.steers = reservations.max_spacer > 0
        self.outbox = Outbox()
        self.rejections = Rejections(self.mirror)
        self.waiting = WaitingPods(self.mirror, self.why_refused)
        planner = GangPlanner(reservations, self.pending, self.why_closed)
        self.gangs = Gangs(reservations, self.outbox, planner, scheduler_name)
        self.hold = None if self.steers else Hold(reservations)
        self.decisions: OrderedDict[str, Decision] = OrderedDict()  # by pod UID
        self._expects_agent = expects_agent
        self._in_grace: set[str] = set()  # nodes refused until their agent has had its time
        self._deferred: list[ClusterPod] = []  # kept back for a spacer; woken at the next tick
        self._first_selected: dict[str, float] = {}  # by pod UID, while it is unbound
        self.mirror.observers.append(self)

    def select(self, pod: ClusterPod, offered: Set[str]) -> Answer:
        """Where kubelet's choices matter to the pod, choose one node for it and reserve that."""
        self._warn_of_idle_annotations(pod)
        if problem := self.why_unjudged(pod):
            return _refuse_all(offered, problem)
        self.reservations.note_demand(pod)
        self.waiting.forget(pod.uid)
        if self.gangs.places(pod):
            node = self.gangs.select(pod, set(offered))
            return Answer([node], {}) if node else _refuse_all(offered, refusals.GANG_WAITS)

        self.reservations.release(pod.uid)
        if not self._is_ours_to_place(pod, offered):
            closed = offered & (self.rejections.barred(pod) | self.gangs.nodes)
            reasons = {name: self.why_closed(pod, name) for name in closed}
            return self._leave_to_scheduler(pod, offered, reasons)

        fleet, choice = self.reservations.fleet, self._choose(pod, offered)
        if choice.node is None:
            self._refuse(pod, offered, choice.refusals)
            return Answer((), choice.refusals)
        if self._is_better_after_a_spacer(pod, choice.node, offered):
            answer = _refuse_all(offered, refusals.STILL_ADMITTING)
            self._refuse(pod, offered, answer.refusals)
            self._deferred.append(pod)
            return answer
        self.decisions[pod.uid] = Decision.of(fleet, choice, offered)
        if len(self.decisions) > _REMEMBERED_DECISIONS:
            self.decisions.popitem(last=False)
        self._reserve(pod, choice.node, choice.spacer)
        return Answer([choice.node], {})

    def filter(self, pod: ClusterPod, offered: Set[str]) -> Answer:
        """Only drop nodes. Nothing is reserved."""
        if problem := self.why_unjudged(pod):
            return _refuse_all(offered, problem)
        self.reservations.note_demand(pod)
        self.waiting.forget(pod.uid)
        require = pod.requirement(self.mirror.clock())
        checked = offered if self._is_ours_to_place(pod, offered) else ()
        reasons = {name: self.why_refused(pod, require, name) for name in checked}
        return self._leave_to_scheduler(pod, offered, reasons)

    def prioritize(self, pod: ClusterPod, offered: Set[str]) -> dict[str, int]:
        """The scheduler weighs the pod's preferences itself."""
        pending = PendingPod(pod.request, pod.requirement(self.mirror.clock()))
        return scores(self.reservations.fleet, pending, offered)

    def preempt(self, pod: ClusterPod, victims: Mapping[str, Collection[str]]) -> list[str]:
        """The nodes that we would accept once their victims are gone."""
        # Evicting for one member of a gang gains nothing, and a spacer is about to go by itself.
        lately = self.mirror.clock() - _SPACER_LIFE_SECONDS
        spacers = {uid for uid, spacer in self.mirror.spacers.items() if spacer.created > lately}
        is_futile = self.gangs.places(pod) or any(u and spacers >= set(u) for u in victims.values())
        if is_futile or self.why_unjudged(pod):
            return []
        require, accepted = pod.requirement(self.mirror.clock()), []
        for name, uids in victims.items():
            replay = self.reservations.replay(name, without={pod.uid, *uids})
            fit = fit_of(replay.state, pod.request, every_spacer=False) if replay else UNPREDICTED
            if not (refusals.why_refused(fit, require) or self.why_closed(pod, name)):
                accepted.append(name)
        return accepted

    def pending(self, pod: ClusterPod, offered: Collection[str]) -> PendingPod:
        mirror, neighbours = self.mirror, self.reservations.neighbours
        weighed = offered if has_preferences(pod) else [n for n in mirror.tainted if n in offered]
        nodes = (mirror.nodes[name].spec for name in weighed if name in mirror.nodes)
        specs = [spec for spec in nodes if spec]
        services, fleet = mirror.services_in(pod.namespace), self.reservations.fleet
        return PendingPod(
            pod.request,
            pod.requirement(mirror.clock()),
            penalties(pod, specs, neighbours) if specs else {},
            self.rejections.avoided(pod),
            replicas_of(pod, services, neighbours, len(fleet.nodes), len(fleet.zones)),
            self.hold.nodes_binding() if self.hold else (),
        )

    def why_unjudged(self, pod: ClusterPod) -> str | None:
        """What is wrong with its annotations, if that keeps it from every node."""
        if self.steers and pod.gang and pod.gang.problem:
            return f"node(s) unjudged: {pod.gang.problem}"
        return pod.bad_annotation if pod.request.exclusive_cpus else None

    def why_refused(self, pod: ClusterPod, require: str | None, name: str) -> str | None:
        fleet = self.reservations.fleet
        node, thorough = fleet.nodes.get(name), len(fleet.nodes) <= SMALL_FLEET
        fit = fit_of(node, pod.request, thorough) if node else UNPREDICTED
        return refusals.why_refused(fit, require) or self.veto(pod, require, name)

    def veto(self, pod: ClusterPod, require: str | None, name: str) -> str | None:
        if not self.steers and self._could_overtake(pod, require, name):
            return refusals.STILL_ADMITTING
        return self.why_closed(pod, name)

    def why_closed(self, pod: ClusterPod, name: str) -> str | None:
        """Why the node takes no such pod for the moment, however well it would fit."""
        if name in self.rejections.barred(pod):
            return refusals.HAS_REJECTED
        if self.gangs.would_disturb(pod, name):
            return refusals.RESERVED_FOR_GANG
        if pod.request.exclusive_cpus and self._awaits_agent(name):
            self._in_grace.add(name)
            return refusals.AWAITING_AGENT
        return None

    def note_bind(self, uid: str) -> None:
        """If the pod fails from here on, we will know, and release its room ourselves."""
        self._first_selected.pop(uid, None)

    def tick(self) -> None:
        """Plan the gangs that wait, and wake the pods for which something has changed."""
        self.gangs.tick()
        while self._deferred:
            self.outbox.wake(self._deferred.pop())
        changed, self.reservations.changed = self.reservations.changed, set()
        out_of_grace = {name for name in self._in_grace if not self._awaits_agent(name)}
        self._in_grace -= out_of_grace
        for pod in self.waiting.due_to_wake(changed | out_of_grace | self.rejections.expire()):
            self.outbox.wake(pod)

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        if pod.node:
            self._first_selected.pop(pod.uid, None)

    def pod_gone(self, uid: str) -> None:
        self.decisions.pop(uid, None)
        self._first_selected.pop(uid, None)

    def _choose(self, pod: ClusterPod, offered: Set[str]) -> Choice:
        fleet, pending, wants = self.reservations.fleet, self.pending(pod, offered), pod.constraints
        veto = partial(self.veto, pod, pending.require)
        is_free_to_go = not (wants.node_selector or wants.required_nodes or pending.penalties)
        if is_free_to_go and len(fleet.nodes) > SMALL_FLEET:
            # The best of all nodes is usually on offer, and then the others need not be read.
            choice = choose(fleet, pending, fleet.nodes, veto)
            if choice.node and choice.node in offered:
                return choice
        return choose(fleet, pending, set(offered), veto)

    def _is_ours_to_place(self, pod: ClusterPod, offered: Set[str]) -> bool:
        """Kubelet would pin its CPUs, memory or devices on one of the nodes."""
        request, fleet = pod.request, self.reservations.fleet
        if request.exclusive_cpus:
            return True
        if not fleet.needs_prediction(request):
            return False
        models = (fleet.nodes[name].model for name in offered if name in fleet.nodes)
        return any(model and not model.depends_on_cpus_alone(request) for model in models)

    def _is_better_after_a_spacer(self, pod: ClusterPod, chosen: str, offered: Set[str]) -> bool:
        """The scheduler counts a spacer's requests, so may for a moment leave out the best node."""
        nodes = self.reservations.fleet.nodes
        hidden = {s.node for s in self.mirror.spacers.values() if s.node not in offered}
        if not hidden or chosen not in nodes or self._has_been_tried_for(pod, DEFER_SECONDS):
            return False
        best = fit_of(nodes[chosen], pod.request).alignment
        for node in (nodes[name] for name in hidden if name in nodes):
            spec = self.mirror.nodes[node.name].spec
            if spec and spec.accepts(pod) and node.fits(pod.request):
                alignment = fit_of(node, pod.request).alignment
                if best and alignment and alignment < best:
                    return True
        return False

    def _has_been_tried_for(self, pod: ClusterPod, seconds: float) -> bool:
        now = self.mirror.clock()
        return now - self._first_selected.setdefault(pod.uid, now) > seconds

    def _leave_to_scheduler(
        self, pod: ClusterPod, offered: Set[str], reasons: Mapping[str, str | None]
    ) -> Answer:
        refused = {name: reason for name, reason in reasons.items() if reason}
        if refused and len(refused) == len(offered):
            self._refuse(pod, offered, refused)
        return Answer(offered - refused.keys() if refused else offered, refused)

    def _refuse(self, pod: ClusterPod, offered: Set[str], reasons: dict[str, str]) -> None:
        self.decisions.pop(pod.uid, None)
        self.waiting.add(pod, set(offered))
        why = "; ".join(sorted(set(reasons.values())))
        decisions_log.info("%s waits: %s", pod.label, why, extra={"pod": pod.label})

    def _reserve(self, pod: ClusterPod, node: str, spacer: int) -> None:
        fields = {"pod": pod.label, "node": node}
        # No call says that a volume, or the scheduler's own binding, failed. Such a pod comes back
        # again and again, and a fresh reservation each time would keep its room from all others.
        if self._has_been_tried_for(pod, FAILING_SECONDS):
            log.warning("the reservation of %s expired: it keeps failing to be bound", pod.label)
            decisions_log.info("%s goes to %s, unreserved", pod.label, node, extra=fields)
            return
        reservation = self.reservations.reserve(pod, node, Stage.SELECTED, spacer)
        cpus = ",".join(map(str, ((reservation and reservation.predicted) or {}).values()))
        how = (f", CPUs {cpus}" if cpus else "") + (f", spacer of {spacer}" if spacer else "")
        decisions_log.info("%s goes to %s%s", pod.label, node, how, extra=fields)

    def _warn_of_idle_annotations(self, pod: ClusterPod) -> None:
        if (pod.require or pod.bad_annotation) and not pod.request.exclusive_cpus:
            why = pod.request.why_not_pinned(pod.request.containers[-1])
            message = f"{REQUIRE} has no effect, since the pod gets no exclusive CPUs: {why}"
            self.outbox.event(pod, "Warning", "NotPinned", message)
        if pod.gang and not self.steers:
            message = f"{GANG_SIZE} has no effect without scheduler.steer=true: it is placed alone"
            self.outbox.event(pod, "Warning", "GangIgnored", message)
        elif pod.gang and pod.gang.problem:
            self.outbox.event(pod, "Warning", "InvalidGang", pod.gang.problem)

    def _could_overtake(self, pod: ClusterPod, require: str | None, name: str) -> bool:
        node, reserved = self.mirror.nodes.get(name), self.reservations.on(name)
        if node is None or node.spec is None or not (node.in_flight or reserved):
            return False
        now = self.mirror.clock()
        earlier = [node.pods[uid] for uid in node.in_flight] + [each.pod for each in reserved]
        requirements = [(other.request, other.requirement(now)) for other in earlier]
        state = partial(node.recorded_state, node.spec)
        return order_matters(node.model(), state, requirements, (pod.request, require))

    def _awaits_agent(self, name: str) -> bool:
        node = self.mirror.nodes.get(name)
        if node is None or node.spec is None or node.heard or not self._expects_agent(name):
            return False
        return abs(self.mirror.clock() - node.spec.ready_since) < AGENT_GRACE_SECONDS


def _refuse_all(offered: Set[str], reason: str) -> Answer:
    return Answer((), dict.fromkeys(offered, reason))
