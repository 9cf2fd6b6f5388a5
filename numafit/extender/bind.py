"""`/bind`: a queue for each node keeps kubelet's order equal to ours, and spacers steer it."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import ApiPod, cluster_pod
from numafit.cluster.node import MirroredNode
from numafit.errors import ApiError, NumafitError
from numafit.extender.changes import NodeChanges
from numafit.extender.decide import Decider
from numafit.extender.reservations import Reservation, Stage, exact_cpusets
from numafit.extender.spacers import SHOW_SECONDS, Spacers, SteeringFailed
from numafit.kube.objects import SPACER_CPUS, ClusterPod
from numafit.kube.quantity import counted
from numafit.machine.score import score
from numafit.scheduling.fit import UNPREDICTED, Fit, fit_behind, fit_of
from numafit.scheduling.in_flight import Cpusets, running_cpus
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.refusals import why_refused

log = logging.getLogger(__name__)

QUEUE_SECONDS = 60  # the longest wait for a turn
_STRAGGLER_SECONDS = 0.25  # for the bind of a pod that was given the node earlier to reach us
_ATTEMPTS = 3  # at a spacer, on a node where pods are ending meanwhile


class BindRefused(NumafitError):
    """The pod stays pending, and the scheduler tries it again."""


class Binder:
    def __init__(
        self, api: Kubernetes, decider: Decider, spacers: Spacers, changes: NodeChanges
    ) -> None:
        self._api, self._decider, self._spacers, self._changes = api, decider, spacers, changes
        self._reservations, self._mirror = decider.reservations, decider.mirror
        self._active: dict[str, list[Reservation]] = {}  # by node: those whose turn it is

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> bool:
        """Returns whether the pod was steered."""
        reservation = await self._reservation(namespace, name, uid, node)
        try:
            if reservation.awaits_gang:
                await self._until_gang_is_complete(reservation)
            async with self._turn(reservation):
                await self._bind_in_turn(reservation)
        except BaseException:
            if self._reservations.is_current(reservation):
                self._reservations.release(uid)
            raise
        return reservation.spacer > 0

    def announce(self, pod: ClusterPod, node: MirroredNode) -> None:
        """Tell a pod that we bound what kubelet gave it."""
        cpus = running_cpus(pod.request, node.entries.get(pod.uid, {}))
        if not (cpus and node.agent):
            return
        is_split = score(node.agent.topology, cpus).aligned is False
        message = f"Pinned on {node.name} to CPUs {cpus}, {'split' if is_split else 'aligned'}; "
        if pod.spacer_cpus:
            message += f"steered by a spacer of {counted(pod.spacer_cpus, 'CPU')}"
        else:
            message += "not steered"
        self._decider.outbox.event(pod, "Normal", "Pinned", message)

    async def _reservation(self, namespace: str, name: str, uid: str, node: str) -> Reservation:
        """An unpinned pod has none yet, and nor has one whose node an earlier process chose."""
        reservation = self._reservations.by_pod.get(uid)
        if reservation and reservation.node == node and reservation.stage is Stage.SELECTED:
            return reservation
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        pod = self._mirror.pods.get(uid) or cluster_pod(await self._api.get(path, ApiPod))
        if pod.uid != uid:
            raise BindRefused("the pod has been deleted")
        if self._decider.gangs.places(pod):
            raise BindRefused("its gang's plan was given up")
        if self._decider.gangs.would_disturb(pod, node):
            raise BindRefused("the node's room has been reserved for a gang")
        if (reservation := self._reservations.reserve(pod, node, Stage.SELECTED)) is None:
            raise BindRefused("the pod has been deleted, or is bound already")
        return reservation

    async def _until_gang_is_complete(self, reservation: Reservation) -> None:
        gangs = self._decider.gangs
        try:
            # A member that would be refused must show before any other is bound.
            await self._post_binding(reservation, dry_run=True)
        except ApiError as error:
            gangs.fail(reservation.pod, str(error))
            raise
        if problem := await gangs.until_complete(reservation):
            raise BindRefused(problem)

    @asynccontextmanager
    async def _turn(self, reservation: Reservation) -> AsyncIterator[None]:
        node, reservations = reservation.node, self._reservations
        reservation.stage = Stage.QUEUED

        def may_go() -> bool:
            return not (reservations.is_current(reservation) and self._must_wait(reservation))

        if not await self._changes.until(node, may_go, QUEUE_SECONDS):
            raise BindRefused("the queue for its node is too long")
        self._check_current(reservation)
        reservations.begin_binding(reservation)
        self._active.setdefault(node, []).append(reservation)
        try:
            yield
        finally:
            self._active[node].remove(reservation)
            if not self._active[node]:
                del self._active[node]
            self._changes.node_changed(node)

    def _must_wait(self, own: Reservation) -> bool:
        ahead = list(self._active.get(own.node, ()))
        lately = self._mirror.clock() - _STRAGGLER_SECONDS
        for other in self._reservations.on(own.node):
            if other is own:
                break
            is_due = other.stage is Stage.SELECTED and other.since > lately
            if not other.awaits_gang and (is_due or other.stage is Stage.QUEUED):
                ahead.append(other)
        # An unpinned pod changes no one's CPUs. But it could find its requests taken by a spacer.
        is_ordered = self._is_ordered(own)
        return any(other.spacer or (is_ordered and self._is_ordered(other)) for other in ahead)

    def _is_ordered(self, reservation: Reservation) -> bool:
        node, request = self._mirror.nodes.get(reservation.node), reservation.pod.request
        model = node and node.model()
        return bool(model and (request.exclusive_cpus or not model.depends_on_cpus_alone(request)))

    async def _bind_in_turn(self, reservation: Reservation) -> None:
        await self._spacers.clear(reservation.node)
        try:
            for _ in range(_ATTEMPTS):
                fit = self._fit_now(reservation)
                if not fit.spacer:
                    break
                if await self._steer(reservation, fit):
                    return
            else:
                raise self._spacers.failed("outdated", "the node's pods kept changing")
        except SteeringFailed as failure:
            log.warning("%s is not steered: %s", reservation.pod.label, failure)
            self._decider.outbox.event(reservation.pod, "Warning", "NotSteered", str(failure))

        self._check_current(reservation)
        state = self._state_before(reservation)
        fit = fit_behind(state, reservation.pod.request, 0) if state else UNPREDICTED
        if reason := why_refused(fit, reservation.require):
            raise BindRefused(reason.replace("node(s)", "it has come to be a node"))
        self._expect(reservation, 0)
        await self._post_binding(reservation)

    def _fit_now(self, reservation: Reservation) -> Fit:
        """The planned spacer while it gives the planned CPUs, which later pods' plans rest on."""
        self._check_current(reservation)
        pod, state = reservation.pod, self._state_before(reservation)
        if state is None or not pod.request.exclusive_cpus:
            return UNPREDICTED
        best = fit_of(state, pod.request, shape=reservation.shape)
        if best.spacer and best.spacer < reservation.spacer <= state.largest_spacer(pod.request):
            planned = fit_behind(state, pod.request, reservation.spacer)
            if planned.alignment == best.alignment and self._changes_plan(reservation, best.spacer):
                return planned
        return best

    def _changes_plan(self, reservation: Reservation, spacer: int) -> bool:
        as_planned = self._predict(reservation, reservation.spacer)
        return reservation.predicted == as_planned != self._predict(reservation, spacer)

    async def _steer(self, reservation: Reservation, planned: Fit) -> bool:
        """False if, by the time that the spacer was in place, it was no longer the right one."""
        pod, node = reservation.pod, reservation.node
        self._expect(reservation, planned.spacer)
        async with self._spacers.holding(node, planned.spacer) as spacer:
            self._check_current(reservation)
            state = self._state_before(reservation, spacer.uid)
            now = fit_behind(state, pod.request, 0).alignment if state else None
            if now is None or planned.alignment is None or now > planned.alignment:
                return False
            reservation.predicted = self._predict(reservation, 0, spacer.uid)
            await self._post_binding(reservation)
            await self._changes.until(node, lambda: self._is_answered(pod, node), SHOW_SECONDS)
        return True

    def _is_answered(self, pod: ClusterPod, name: str) -> bool:
        node = self._mirror.nodes.get(name)
        if node is None or pod.uid in self._mirror.gone:
            return True
        return node.is_recorded(pod) or pod.uid in node.ended

    def _check_current(self, reservation: Reservation) -> None:
        if not self._reservations.is_current(reservation):
            raise BindRefused("the pod has been deleted, or given another node")
        node = self._mirror.nodes.get(reservation.node)
        if node and node.was_deleted:
            raise BindRefused("the node has been deleted")

    def _state_before(self, reservation: Reservation, spacer: str = "") -> NodeState | None:
        replay = self._reservations.replay(reservation.node, self._behind(reservation), spacer)
        return replay.state if replay else None

    def _behind(self, own: Reservation) -> set[str]:
        on_node = self._reservations.on(own.node)
        return {each.pod.uid for each in on_node if each is own or each.stage != Stage.BINDING}

    def _predict(self, reservation: Reservation, spacer: int, holding: str = "") -> Cpusets | None:
        replay = self._reservations.replay(reservation.node, self._behind(reservation), holding)
        pod = reservation.pod
        return exact_cpusets(replay.then(pod, spacer), pod.uid) if replay else None

    def _expect(self, reservation: Reservation, spacer: int) -> None:
        reservation.spacer, reservation.predicted = spacer, self._predict(reservation, spacer)
        self._reservations.node_changed(reservation.node)

    async def _post_binding(self, reservation: Reservation, dry_run: bool = False) -> None:
        pod = reservation.pod
        # The API server copies these to the pod, so that every mirror replays it with its spacer.
        is_noted = reservation.spacer or pod.spacer_cpus
        annotations = {SPACER_CPUS: str(reservation.spacer)} if is_noted else {}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
            "target": {"apiVersion": "v1", "kind": "Node", "name": reservation.node},
        }
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding"
        await self._api.request("POST", path, binding, query={"dryRun": "All"} if dry_run else {})
