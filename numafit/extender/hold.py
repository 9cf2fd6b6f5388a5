"""Keeping bindings in order where the scheduler, not we, makes them.

Bindings race each other, and kubelet admits pods in the order that they land. So `/select` holds
its answer until the pods reserved before it on the same node are bound.
"""

import asyncio
import logging
from itertools import islice, takewhile

from numafit.cluster.mirror import Observer
from numafit.extender.reservations import Reservations, Stage
from numafit.kube.objects import ClusterPod

log = logging.getLogger(__name__)

_HOLD_SECONDS = 1
_LAG_SECONDS = 2  # a reservation older than this is waiting for something else, such as a volume
_BURST_SECONDS = 0.05  # between bindings
_NEWEST = 32


class Hold(Observer):
    def __init__(self, reservations: Reservations) -> None:
        self._reservations, self._clock = reservations, reservations.mirror.clock
        self._last_bound: float | None = 0.0  # None since a binding took too long
        self._bound = asyncio.Event()
        reservations.mirror.observers.append(self)

    def nodes_binding(self) -> set[str]:
        """In the midst of a burst, the nodes where an answer would be held."""
        if self._last_bound is None or self._clock() - self._last_bound > _BURST_SECONDS:
            return set()
        newest = islice(reversed(self._reservations.by_pod.values()), _NEWEST)
        return {each.node for each in newest if each.stage is Stage.SELECTED}

    async def until_next_in_line(self, uid: str) -> None:
        if not self._must_wait(uid):
            return
        try:
            async with asyncio.timeout(_HOLD_SECONDS):
                while self._must_wait(uid):
                    self._bound.clear()
                    await self._bound.wait()
        except TimeoutError:
            log.info("a binding is taking long, so pods may reach their kubelet out of order")
            self._last_bound = None

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        if pod.node and old and not old.node:
            self._last_bound = self._clock()
            self._bound.set()

    def _must_wait(self, uid: str) -> bool:
        own = self._reservations.by_pod.get(uid)
        if own is None or self._last_bound is None:
            return False
        earlier = takewhile(lambda each: each is not own, self._reservations.on(own.node))
        lately = self._clock() - _LAG_SECONDS
        return any(each.stage is Stage.SELECTED and each.since > lately for each in earlier)
