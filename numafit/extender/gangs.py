"""Gangs: a whole plan is reserved or nothing is, and no member is bound until all can be."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from numafit.cluster.mirror import Observer
from numafit.extender.outbox import Outbox
from numafit.extender.reservations import Reservation, Reservations, Stage
from numafit.kube.objects import GANG_SIZE, HOSTNAME, ClusterPod
from numafit.kube.quantity import counted
from numafit.logs import DECISIONS
from numafit.scheduling.gangs import GangPlan, Members, plan_gang
from numafit.scheduling.ranking import PendingPod
from numafit.scheduling.report import GangReport

log = logging.getLogger(DECISIONS)

TIMEOUT_SECONDS = 30  # without one more member coming for its place
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 10.0, 300.0  # it doubles with each failure
_QUIET_SECONDS = 2  # before a waiting gang's members get an Event
_PLANNING_SHARE = 0.2  # of our time, at most, goes to gangs that do not fit

Key = tuple[str, str, str]  # namespace, name, and the owner's UID if the gang has no label


@dataclass(eq=False)
class Gang:
    namespace: str
    name: str
    since: float
    members: dict[str, ClusterPod] = field(default_factory=dict)  # by UID, the bound ones too
    # By member: nodes that seemed to suit it, but that the scheduler's own filters ruled out.
    excluded: dict[str, frozenset[str]] = field(default_factory=dict)
    held: dict[str, Reservation] = field(default_factory=dict)  # its plan, while it has one
    outcome: asyncio.Event = field(default_factory=asyncio.Event)  # the plan went ahead, or failed
    reason: str = "incomplete"
    message: str = ""
    reported: set[tuple[str, str]] = field(default_factory=set)  # member and reason, of Events
    progress_at: float = 0.0
    backoff_seconds: float = 0.0
    not_before: float = 0.0
    tried_version: int | None = None  # of the reservations, when it last found no room

    @property
    def size(self) -> int:
        return max((pod.gang.size for pod in self.members.values() if pod.gang), default=0)

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"


class Gangs(Observer):
    def __init__(
        self,
        reservations: Reservations,
        outbox: Outbox,
        scheduler_name: str,
        pending: Callable[[ClusterPod, Collection[str]], PendingPod],
        why_closed: Callable[[ClusterPod, str], str | None],
    ) -> None:
        self._reservations, self._mirror, self._outbox = reservations, reservations.mirror, outbox
        self._pending, self._why_closed = pending, why_closed
        self._scheduler_name = scheduler_name
        self._gangs: dict[Key, Gang] = {}
        self._keys: dict[str, Key] = {}  # by pod UID
        self._unbound: dict[Key, Gang] = {}  # those that may have members to place
        self._mirror.observers.append(self)

    @property
    def nodes(self) -> set[str]:
        """Those on which a gang holds room."""
        return {each.node for gang in self._unbound.values() for each in gang.held.values()}

    def places(self, pod: ClusterPod) -> bool:
        """Whether the pod goes with its gang. The last one, such as a replacement, goes alone."""
        if pod.gang and pod.uid not in self._mirror.pods and pod.uid not in self._mirror.gone:
            self.pod_changed(None, pod)  # the scheduler is ahead of our watch
        gang = self._gang_of(pod.uid)
        return gang is not None and (bool(gang.held) or self._missing(gang, pod.uid) > 1)

    def select(self, pod: ClusterPod, offered: set[str]) -> str | None:
        gang = self._gangs[self._keys[pod.uid]]
        place = gang.held.get(pod.uid)
        if place is None and not gang.held:
            self._reservations.release(pod.uid)
        if place is None or place.node not in offered or place.stage is not Stage.PLANNED:
            self._note_offer(gang, pod, offered)
            if place:
                place.stage = Stage.PLANNED
                self._plan(gang)
            else:
                self._plan_waiting()
        place = gang.held.get(pod.uid)
        if place and place.node not in offered:
            self._note_offer(gang, pod, offered)
            self._release(gang, "no_room", f"{pod.name} may not go to {place.node}")
        if (place := gang.held.get(pod.uid)) is None:
            return None
        place.stage, gang.progress_at = Stage.SELECTED, self._mirror.clock()
        return place.node

    async def until_complete(self, reservation: Reservation) -> str | None:
        """Wait for the other members' binds. Returns why, if the plan was given up instead."""
        gang = self._gang_of(reservation.pod.uid)
        if gang is None or gang.held.get(reservation.pod.uid) is not reservation:
            return "its gang's plan was given up"
        reservation.stage, gang.progress_at = Stage.QUEUED, self._mirror.clock()
        outcome = gang.outcome
        if all(each.stage is Stage.QUEUED for each in gang.held.values()):
            self._go_ahead(gang)
        await outcome.wait()
        return f"its gang's plan was given up: {gang.message}" if reservation.awaits_gang else None

    def fail(self, pod: ClusterPod, cause: str) -> None:
        gang = self._gang_of(pod.uid)
        if gang and pod.uid in gang.held:
            self._back_off(gang, f"{pod.name} cannot be bound: {cause}")

    def would_disturb(self, pod: ClusterPod, node: str) -> bool:
        """Whether the pod, bound now, could spoil what another gang holds on the node."""
        own = self._gang_of(pod.uid)
        held = [each for each in self._reservations.on(node) if each.awaits_gang]
        if not held or (own and held[0].pod.uid in own.held):
            return False
        fleet = self._reservations.fleet
        state = fleet.nodes.get(node)
        if pod.gang or state is None or fleet.needs_prediction(pod.request):
            return True
        spacer = max(each.spacer for each in held)
        return not state.fits(pod.request) or state.largest_spacer(pod.request) < spacer

    def report_of(self, pod: ClusterPod) -> GangReport | None:
        gang = self._gang_of(pod.uid)
        return self._report(gang) if gang and self._is_waiting(gang) else None

    def reports(self) -> Iterator[GangReport]:
        return (self._report(gang) for gang in self._unbound.values() if self._is_waiting(gang))

    def tick(self) -> None:
        now = self._mirror.clock()
        for gang in list(self._unbound.values()):
            if not all(map(self._is_intact, gang.held.values())):
                self._release(gang, "no_room", "a member lost its place")
            elif gang.held and now - gang.progress_at > TIMEOUT_SECONDS:
                late = [each for each in gang.held.values() if each.stage is not Stage.QUEUED]
                self._back_off(gang, f"{late[0].pod.name} did not come for its place in time")
        self._plan_waiting()
        for gang in self._unbound.values():
            if not gang.held and now - gang.since > _QUIET_SECONDS and self._is_waiting(gang):
                self._tell_members(gang)

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        member = pod.gang
        key = None
        is_ours = self._reservations.max_spacer and pod.scheduler == self._scheduler_name
        if is_ours and member and not member.problem and not pod.terminating:
            key = pod.namespace, member.name, member.owner_uid
        if self._keys.get(pod.uid, key) != key:
            self.pod_gone(pod.uid)
        if key is None:
            return
        if key not in self._gangs:
            self._gangs[key] = Gang(key[0], key[1], self._mirror.clock())
        gang, self._keys[pod.uid] = self._gangs[key], key
        known = gang.members.get(pod.uid)
        if known is None or (known.gated, known.phase) != (pod.gated, pod.phase):
            gang.tried_version = None
        gang.members[pod.uid] = pod
        if not pod.node and key not in self._unbound:
            self._unbound[key], gang.since = gang, self._mirror.clock()

    def pod_gone(self, uid: str) -> None:
        if (key := self._keys.pop(uid, None)) is None:
            return
        gang = self._gangs[key]
        pod = gang.members.pop(uid)
        gang.excluded.pop(uid, None)
        gang.tried_version = None
        if gang.held and (uid in gang.held or pod.node):
            self._release(gang, "incomplete", f"{pod.name} has gone")
        if not gang.members:
            del self._gangs[key]
            self._unbound.pop(key, None)

    def _gang_of(self, uid: str) -> Gang | None:
        return self._gangs[self._keys[uid]] if uid in self._keys else None

    def _is_on_its_way(self, pod: ClusterPod) -> bool:
        reservation = self._reservations.by_pod.get(pod.uid)
        return bool(
            reservation and not reservation.awaits_gang and reservation.stage != Stage.NOMINATED
        )

    def _bound(self, gang: Gang, but: str = "") -> int:
        """Members that succeeded count too, unless they are left over from an earlier run."""
        pods = [pod for uid, pod in gang.members.items() if uid != but]
        running = sum(not p.has_ended and bool(p.node or self._is_on_its_way(p)) for p in pods)
        owners = {pod.controller for pod in gang.members.values() if not pod.node} - {None}
        done = (pod for pod in pods if pod.phase == "Succeeded")
        return running + sum(bool(running) or pod.controller in owners for pod in done)

    def _missing(self, gang: Gang, but: str = "") -> int:
        return gang.size - self._bound(gang, but)

    def _unplaced(self, gang: Gang) -> list[ClusterPod]:
        """The oldest first."""
        pods = (p for p in gang.members.values() if not (p.node or p.gated or p.has_ended))
        waiting = [pod for pod in pods if not self._is_on_its_way(pod)]
        return sorted(waiting, key=lambda pod: (pod.created, pod.name))

    def _is_waiting(self, gang: Gang) -> bool:
        return self._missing(gang) > 1 and bool(self._unplaced(gang))

    def _is_intact(self, reservation: Reservation) -> bool:
        """Another scheduler's pod may have taken the room, or the node may have gone."""
        state = self._reservations.fleet.nodes.get(reservation.node)
        if state is None or not self._reservations.is_current(reservation):
            return False
        return min(state.unrequested.cpus, state.unrequested.memory, state.pod_slots) >= 0

    def _note_offer(self, gang: Gang, pod: ClusterPod, offered: set[str]) -> None:
        own = gang.held.get(pod.uid)
        excluded = frozenset(
            name
            for name, state in self._reservations.fleet.nodes.items()
            if name not in offered and (state.fits(pod.request) or (own and own.node == name))
        )
        if gang.excluded.get(pod.uid, frozenset()) != excluded:
            gang.excluded[pod.uid], gang.tried_version = excluded, None

    def _plan_waiting(self) -> None:
        """A partly bound gang is wasting room, so comes first; then by priority and age."""

        def turn(gang: Gang) -> tuple[bool, int, float]:
            pods = gang.members.values()
            is_begun = any(pod.node and not pod.has_ended for pod in pods)
            return not is_begun, -max(p.priority for p in pods), min(p.created for p in pods)

        now, version = self._mirror.clock(), self._reservations.version
        due = []
        for key, gang in list(self._unbound.items()):
            if gang.held or now < gang.not_before or gang.tried_version == version:
                continue
            if self._is_waiting(gang):
                due.append(gang)
            elif all(pod.node or pod.has_ended for pod in gang.members.values()):
                del self._unbound[key]
            else:
                self._wake_the_rest(gang)
        for gang in sorted(due, key=turn):
            self._plan(gang)

    def _wake_the_rest(self, gang: Gang) -> None:
        """Members beyond the gang's size were refused while it waited, and now go alone."""
        gang.tried_version = self._reservations.version
        for pod in self._unplaced(gang):
            if (pod.uid, "alone") not in gang.reported and pod.unscheduled:
                gang.reported.add((pod.uid, "alone"))
                self._outbox.wake(pod)

    def _plan(self, gang: Gang) -> None:
        """Members that the scheduler has already been given a node for keep it."""
        for uid, reservation in list(gang.held.items()):
            if reservation.stage is Stage.PLANNED:
                self._reservations.release(gang.held.pop(uid).pod.uid)
        needed = self._missing(gang) - len(gang.held)
        pods = [pod for pod in self._unplaced(gang) if pod.uid not in gang.held][:needed]
        if len({pod.gang.size for pod in gang.members.values() if pod.gang and not pod.node}) > 1:
            return self._release(gang, "mixed_sizes", f"its members disagree on {GANG_SIZE}")
        if len(pods) < needed:
            more = counted(needed - len(pods), "more member")
            return self._release(gang, "incomplete", f"it waits for {more} to be created")

        began = time.process_time()
        by_kind = self._by_kind(gang, pods)
        plan = self._search(gang, by_kind)
        if not plan.is_whole:
            spent = time.process_time() - began
            gang.not_before = self._mirror.clock() + spent * len(self._unbound) / _PLANNING_SHARE
            fitting = f"{len(plan.places)} of the {needed} members that it must place"
            return self._release(gang, "no_room", f"there is room for {fitting}")

        unplaced = [iter(alike) for alike in by_kind]
        for place in plan.places:
            pod = next(unplaced[place.group])
            if held := self._reservations.reserve(pod, place.node, Stage.PLANNED, place.spacer):
                held.shape, held.awaits_gang, gang.held[pod.uid] = place.shape, True, held
                if pod.unscheduled:
                    self._outbox.wake(pod)
        nodes = counted(len({each.node for each in gang.held.values()}), "node")
        gang.reason, gang.message = "reserved", f"its places on {nodes} are being taken up"
        gang.progress_at = self._mirror.clock()
        log.info("the gang %s has a plan for %d members on %s", gang.label, len(gang.held), nodes)
        return None

    def _by_kind(self, gang: Gang, pods: list[ClusterPod]) -> list[list[ClusterPod]]:
        kinds = defaultdict(list)
        for pod in pods:
            excluded = gang.excluded.get(pod.uid, frozenset())
            kinds[pod.request, pod.require, repr(pod.constraints), excluded].append(pod)
        return list(kinds.values())

    def _search(self, gang: Gang, by_kind: list[list[ClusterPod]]) -> GangPlan:
        fleet, groups = self._reservations.fleet, []
        taken = {each.node for each in gang.held.values()}
        for alike in by_kind:
            pod, one_per_node = alike[0], _repels_own_kind(alike)
            ruled_out = gang.excluded.get(pod.uid, frozenset()) | (taken if one_per_node else set())
            roomy = (n for n, state in fleet.nodes.items() if state.fits(pod.request))
            nodes = {
                name
                for name in roomy
                if name not in ruled_out
                and (spec := self._mirror.nodes[name].spec)
                and spec.accepts(pod)
                and not self._why_closed(pod, name)
            }
            pending = self._pending(pod, nodes)
            groups.append(
                Members(
                    pod.request, len(alike), nodes, pending.require, pending.penalties, one_per_node
                )
            )
        return plan_gang(fleet.nodes, groups)

    def _go_ahead(self, gang: Gang) -> None:
        if not all(map(self._is_intact, gang.held.values())):
            self._release(gang, "no_room", "a member lost its place")
            return
        for reservation in gang.held.values():
            reservation.awaits_gang = False
            self._reservations.node_changed(reservation.node)
        log.info("the gang %s is complete, and is being bound", gang.label)
        gang.held, gang.backoff_seconds, gang.excluded = {}, 0, {}
        gang.outcome.set()
        gang.outcome = asyncio.Event()

    def _back_off(self, gang: Gang, cause: str) -> None:
        """So that a gang that keeps failing does not keep holding room."""
        doubled = min(2 * gang.backoff_seconds, _LONGEST_BACKOFF_SECONDS)
        gang.backoff_seconds = doubled or _FIRST_BACKOFF_SECONDS
        gang.not_before = self._mirror.clock() + gang.backoff_seconds
        self._release(gang, "backing_off", cause)
        gang.tried_version = None

    def _release(self, gang: Gang, reason: str, message: str) -> None:
        if gang.held or reason != gang.reason:
            log.info("the gang %s holds nothing: %s", gang.label, message)
        for reservation in gang.held.values():
            if self._reservations.is_current(reservation):
                self._reservations.release(reservation.pod.uid)
        gang.tried_version = None if gang.held else self._reservations.version
        gang.held, gang.reason, gang.message = {}, reason, message
        gang.outcome.set()
        gang.outcome = asyncio.Event()

    def _tell_members(self, gang: Gang) -> None:
        message = f"The gang {gang.name} of {gang.size} waits, and holds nothing: {gang.message}"
        for pod in self._unplaced(gang):
            if (pod.uid, gang.reason) not in gang.reported:
                gang.reported.add((pod.uid, gang.reason))
                self._outbox.event(pod, "Warning", "GangWaiting", message)

    def _report(self, gang: Gang) -> GangReport:
        bound = self._bound(gang)
        return GangReport(
            namespace=gang.namespace,
            name=gang.name,
            size=gang.size,
            members=bound + len(self._unplaced(gang)),
            bound=bound,
            reserved=len(gang.held),
            reason=gang.reason,
            message=gang.message or "it waits for its members to be created",
            waiting_seconds=round(self._mirror.clock() - gang.since, 1),
        )


def _repels_own_kind(alike: list[ClusterPod]) -> bool:
    """Whether required anti-affinity allows one of them on a host. The scheduler shows the rest."""
    pod, other = alike[0], alike[-1]
    return any(
        term.topology_key == HOSTNAME and term.selects(pod.namespace, other.namespace, other.labels)
        for term in pod.constraints.required_apart
    )
