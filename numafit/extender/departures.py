"""Letting a wave of departures pass.

A pod that ends between our last look and kubelet's admission frees CPUs, which the pod that is
being steered then gets instead. Pods end in waves, as when a Job completes or is deleted.
"""

import asyncio
from collections import deque

from numafit.cluster.mirror import Mirror, Observer
from numafit.kube.objects import ClusterPod

_QUIET_SECONDS = 0.15
_LONGEST_WAIT_SECONDS = 1
_SHARE_OF_NODES = 0.05  # with fewer departures than this, the next is unlikely to be on ours


class Departures(Observer):
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._pinned: set[str] = set()  # UIDs of the pinned pods that are on nodes
        self._recent: deque[float] = deque(maxlen=1000)  # when they ended
        mirror.observers.append(self)

    async def until_quiet(self) -> None:
        deadline = self._mirror.clock() + _LONGEST_WAIT_SECONDS
        while (wait := min(self.quiet_at(), deadline) - self._mirror.clock()) > 0:
            await asyncio.sleep(wait)

    def quiet_at(self) -> float:
        """When the wave will have passed, unless more pods end."""
        wave = 1 + int(_SHARE_OF_NODES * len(self._mirror.nodes))
        return self._recent[-wave] + _QUIET_SECONDS if len(self._recent) >= wave else 0

    def pod_changed(self, old: ClusterPod | None, pod: ClusterPod) -> None:
        if pod.has_ended:
            self.pod_gone(pod.uid)
        elif pod.node and pod.request.exclusive_cpus:
            self._pinned.add(pod.uid)

    def pod_gone(self, uid: str) -> None:
        if uid in self._pinned:
            self._pinned.remove(uid)
            self._recent.append(self._mirror.clock())
