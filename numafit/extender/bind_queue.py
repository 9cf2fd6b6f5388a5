"""A queue of binds for each node, so that kubelet meets pods in the order that we predicted."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from numafit.errors import NumafitError
from numafit.extender.changes import NodeChanges
from numafit.extender.reservations import Reservation, Reservations, Stage

QUEUE_SECONDS = 60  # the longest wait for a turn
_STRAGGLER_SECONDS = 0.25  # for the bind of a pod that was given the node earlier to reach us


class BindRefused(NumafitError):
    """The pod stays pending, and the scheduler tries it again."""


class BindQueue:
    def __init__(self, reservations: Reservations, changes: NodeChanges) -> None:
        self._reservations, self._mirror, self._changes = reservations, reservations.mirror, changes
        self._active: dict[str, list[Reservation]] = {}  # by node: those whose turn it is

    @asynccontextmanager
    async def turn(self, reservation: Reservation) -> AsyncIterator[None]:
        node = reservation.node
        reservation.stage = Stage.QUEUED

        def is_done_waiting() -> bool:
            return not (self._reservations.is_current(reservation) and self._must_wait(reservation))

        if not await self._changes.until(node, is_done_waiting, QUEUE_SECONDS):
            raise BindRefused("the queue for its node is too long")
        self.check_still_wanted(reservation)
        self._reservations.begin_binding(reservation)
        self._active.setdefault(node, []).append(reservation)
        try:
            yield
        finally:
            self._active[node].remove(reservation)
            if not self._active[node]:
                del self._active[node]
            self._changes.node_changed(node)

    def check_still_wanted(self, reservation: Reservation) -> None:
        """Anything may have happened during a wait."""
        if not self._reservations.is_current(reservation):
            raise BindRefused("the pod has been deleted, or given another node")
        node = self._mirror.nodes.get(reservation.node)
        if node and node.was_deleted:
            raise BindRefused("the node has been deleted")

    def is_pinned(self, reservation: Reservation) -> bool:
        """Whether its kubelet would assign it CPUs, memory or devices, so that order matters."""
        node, request = self._mirror.nodes.get(reservation.node), reservation.pod.request
        model = node and node.model()
        return bool(model and (request.exclusive_cpus or not model.depends_on_cpus_alone(request)))

    def _must_wait(self, own: Reservation) -> bool:
        ahead = self._ahead_of(own)
        # An unpinned pod changes no one's CPUs. But it could find its requests taken by a spacer.
        if any(other.spacer for other in ahead):
            return True
        return any(map(self.is_pinned, ahead)) and self.is_pinned(own)

    def _ahead_of(self, own: Reservation) -> list[Reservation]:
        ahead = list(self._active.get(own.node, ()))
        lately = self._mirror.clock() - _STRAGGLER_SECONDS
        for other in self._reservations.on(own.node):
            if other is own:
                break
            is_about_to_queue = other.stage is Stage.SELECTED and other.since > lately
            if not other.awaits_gang and (is_about_to_queue or other.stage is Stage.QUEUED):
                ahead.append(other)
        return ahead
