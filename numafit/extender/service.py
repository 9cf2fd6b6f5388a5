"""The running extender: its parts, and the loops that keep them going."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from prometheus_client import Histogram

from numafit.clients.agents import Agents
from numafit.clients.kubernetes import Kubernetes
from numafit.cluster.follower import Discovery, Follower
from numafit.extender.bind import Binder
from numafit.extender.changes import NodeChanges
from numafit.extender.decide import Decider
from numafit.extender.predictions import Predictions
from numafit.extender.reservations import Reservations, Stage
from numafit.extender.spacers import Spacers
from numafit.kube.objects import ClusterPod
from numafit.liveness import Worker
from numafit.scheduling.fleet import Strategy

_TICK_SECONDS = 0.5
_SWEEP_SECONDS = 2
_SILENT_SECONDS = 10  # of kube-scheduler, while pods wait for it, before it is taken to be down


@dataclass(frozen=True)
class ExtenderSettings:
    strategy: Strategy = "pack"
    scheduler_name: str = "numafit"
    discovery: Discovery = field(default_factory=Discovery)
    max_spacer: int = 0  # CPUs; 0 is no steering
    spacer_namespace: str = "numafit-spacers"
    spacer_priority_class: str | None = None


class Extender:
    def __init__(self, api: Kubernetes, agents: Agents, settings: ExtenderSettings) -> None:
        self.settings, self._api = settings, api
        self.follower = Follower(api, agents, settings.discovery, services=True)
        self.mirror = self.follower.mirror
        self.mirror.spacer_namespace = settings.spacer_namespace
        self.reservations = Reservations(self.mirror, settings.strategy, settings.max_spacer)
        self.predictions = Predictions(self.reservations)
        self.decider = Decider(
            self.reservations, self.follower.expects_agent, settings.scheduler_name
        )
        changes = NodeChanges(self.mirror)
        self.spacers = Spacers(
            api,
            self.reservations,
            changes,
            settings.spacer_namespace,
            settings.spacer_priority_class,
        )
        self.binder = Binder(api, self.decider, self.spacers, changes)
        if self.decider.steers:
            self.predictions.on_admitted = self.binder.announce

        self.last_called = self.mirror.clock()
        self.requests = Counter[tuple[str, str]]()  # by verb and outcome
        self.bind_seconds = Histogram(
            "numafit_extender_bind_duration_seconds",
            "From the call to /bind until its answer, any wait for a gang included.",
            ["steered"],
            registry=None,
        )
        self._workers = {name: Worker(name) for name in ("tick", "outbox", "sweep")}

    @property
    def is_ready(self) -> bool:
        return self.follower.ready.is_set()

    @property
    def workers(self) -> list[Worker]:
        return [*self.follower.workers, *self._workers.values()]

    def unattended_pods(self) -> int:
        """Pods that name our scheduler, which has neither marked them nor called us lately."""
        silent_since = self.mirror.clock() - _SILENT_SECONDS
        if self.last_called > silent_since:
            return 0
        return sum(
            pod.scheduler == self.settings.scheduler_name
            and pod.created < silent_since
            and not (pod.unscheduled or pod.terminating or pod.has_ended)
            and self._awaits_scheduler(pod)
            for pod in self.mirror.unbound.values()
        )

    async def run(self) -> None:
        workers, outbox = self._workers, self.decider.outbox
        try:
            await asyncio.gather(
                self.follower.run(),
                workers["tick"].run(self._tick()),
                workers["sweep"].run(self._sweep()),
                workers["outbox"].run(outbox.deliver(self._api, self._awaits_scheduler)),
            )
        finally:
            await self.spacers.delete_own()

    def _awaits_scheduler(self, pod: ClusterPod) -> bool:
        reservation = self.reservations.by_pod.get(pod.uid)
        is_placed = reservation and reservation.stage not in (Stage.NOMINATED, Stage.PLANNED)
        return pod.uid in self.mirror.unbound and not is_placed

    async def _tick(self) -> None:
        await self.follower.ready.wait()
        self.decider.waiting.adopt_refused_pods()
        while True:
            with self._workers["tick"].working():
                self.reservations.expire(is_current=self.follower.api_problem is None)
                self.reservations.fleet.sort()  # now, so that no verb has to
                self.decider.tick()
            await asyncio.sleep(_TICK_SECONDS)

    async def _sweep(self) -> None:
        """Even without steering, which may just have been switched off."""
        await self.follower.ready.wait()
        await self.spacers.sweep(patience=0)
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self.spacers.sweep()
