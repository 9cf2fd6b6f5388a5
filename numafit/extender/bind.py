"""`/bind`: a pod waits for its gang and for its turn, and is then bound behind its spacer."""

import logging

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import ApiPod, cluster_pod
from numafit.cluster.node import MirroredNode, Replay
from numafit.errors import ApiError
from numafit.extender.bind_queue import BindQueue, BindRefused
from numafit.extender.changes import NodeChanges
from numafit.extender.decide import Decider
from numafit.extender.departures import Departures
from numafit.extender.gang import PLAN_GIVEN_UP
from numafit.extender.reservations import Reservation, Stage, exact_cpusets
from numafit.extender.spacers import SHOW_SECONDS, Spacers, SteeringFailed
from numafit.kube.objects import SPACER_CPUS, ClusterPod
from numafit.kube.quantity import counted
from numafit.machine.score import score
from numafit.scheduling.fit import UNPREDICTED, Fit, fit_behind, fit_of
from numafit.scheduling.in_flight import running_cpus
from numafit.scheduling.refusals import why_refused

log = logging.getLogger(__name__)

_ATTEMPTS = 3  # at a spacer, on a node where pods are ending meanwhile


class Binder:
    def __init__(
        self, api: Kubernetes, decider: Decider, spacers: Spacers, changes: NodeChanges
    ) -> None:
        self._api, self._decider, self._spacers, self._changes = api, decider, spacers, changes
        self._reservations, self._mirror = decider.reservations, decider.mirror
        self._queue = BindQueue(self._reservations, changes)
        self._departures = Departures(self._mirror)

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> bool:
        """Returns whether the pod was steered."""
        self._decider.note_bind(uid)
        reservation = await self._reservation(namespace, name, uid, node)
        try:
            if reservation.awaits_gang:
                await self._until_gang_is_complete(reservation)
            async with self._queue.turn(reservation):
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
            raise BindRefused(PLAN_GIVEN_UP)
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
            gangs.fail(reservation, str(error))
            raise
        if problem := await gangs.until_complete(reservation):
            raise BindRefused(problem)

    async def _bind_in_turn(self, reservation: Reservation) -> None:
        if self._queue.is_pinned(reservation):
            await self._spacers.clear(reservation.node)
        try:
            if await self._bind_steered(reservation):
                return
        except SteeringFailed as failure:
            log.warning("%s is not steered: %s", reservation.pod.label, failure)
            self._decider.outbox.event(reservation.pod, "Warning", "NotSteered", str(failure))
        await self._bind_unsteered(reservation)

    async def _bind_steered(self, reservation: Reservation) -> bool:
        """False if the pod needs no spacer."""
        pod, node = reservation.pod, reservation.node
        for _ in range(_ATTEMPTS):
            self._queue.check_still_wanted(reservation)
            wanted = self._best_fit(reservation)
            if not (wanted.spacer and wanted.alignment):
                return False
            self._expect(reservation, self._replay_before(reservation), wanted.spacer)

            async with self._spacers.holding(node, wanted.spacer) as spacer:
                await self._departures.until_quiet()
                self._queue.check_still_wanted(reservation)
                # Another pod may have ended meanwhile, and freed CPUs below the spacer's.
                with_spacer = self._replay_before(reservation, holding=spacer.uid)
                if with_spacer is None:
                    continue
                alignment = fit_behind(with_spacer.state, pod.request, 0).alignment
                if alignment is None or alignment > wanted.alignment:
                    continue
                reservation.predicted = exact_cpusets(with_spacer.then(pod, 0), pod.uid)
                await self._post_binding(reservation)
                await self._changes.until(node, lambda: self._is_answered(pod, node), SHOW_SECONDS)
                return True
        raise self._spacers.failed("outdated", "the node's pods kept changing")

    async def _bind_unsteered(self, reservation: Reservation) -> None:
        self._queue.check_still_wanted(reservation)
        pod, before = reservation.pod, self._replay_before(reservation)
        fit = fit_behind(before.state, pod.request, 0) if before else UNPREDICTED
        if reason := why_refused(fit, pod.requirement(self._mirror.clock())):
            raise BindRefused(reason.replace("node(s)", "its node is now one"))
        self._expect(reservation, before, spacer=0)
        await self._post_binding(reservation)

    def _best_fit(self, reservation: Reservation) -> Fit:
        """The spacer to use, from the node's state now."""
        pod = reservation.pod
        before = self._replay_before(reservation) if pod.request.exclusive_cpus else None
        if before is None:
            return UNPREDICTED
        smallest = fit_of(before.state, pod.request, shape=reservation.shape)
        if not 0 < smallest.spacer < reservation.spacer <= before.state.largest_spacer(pod.request):
            return smallest

        # A smaller spacer than the planned one would do. But later pods' plans rest on this pod's
        # CPUs, so it is no gain if it moves the pod and aligns it no better.
        planned = fit_behind(before.state, pod.request, reservation.spacer)
        cpus_as_planned = exact_cpusets(before.then(pod, planned.spacer), pod.uid)
        cpus_if_smaller = exact_cpusets(before.then(pod, smallest.spacer), pod.uid)
        plan_holds = cpus_as_planned == reservation.predicted
        would_move = cpus_if_smaller != cpus_as_planned
        if plan_holds and would_move and planned.alignment == smallest.alignment:
            return planned
        return smallest

    def _replay_before(self, own: Reservation, holding: str = "") -> Replay | None:
        """The node as kubelet will have it when it meets the pod; `holding` is a spacer's UID."""
        on_node = self._reservations.on(own.node)
        later = {each.pod.uid for each in on_node if each is own or each.stage is not Stage.BINDING}
        return self._reservations.replay(own.node, later, holding)

    def _expect(self, reservation: Reservation, before: Replay | None, spacer: int) -> None:
        """From now on, other pods are predicted as if this one came behind such a spacer."""
        pod = reservation.pod
        reservation.spacer = spacer
        reservation.predicted = exact_cpusets(before.then(pod, spacer), pod.uid) if before else None
        self._reservations.node_changed(reservation.node)

    def _is_answered(self, pod: ClusterPod, name: str) -> bool:
        """Kubelet has admitted or rejected the pod, or never will."""
        node = self._mirror.nodes.get(name)
        if node is None or pod.uid in self._mirror.gone:
            return True
        return node.is_recorded(pod) or pod.uid in node.ended

    async def _post_binding(self, reservation: Reservation, dry_run: bool = False) -> None:
        pod = reservation.pod
        # The API server copies these to the pod, so that every mirror replays it with its spacer.
        # A value that the pod came with, as in a copied manifest, is overwritten.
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
