"""Carrying out a plan, one eviction at a time. It keeps no state, so it can be run again."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

from numafit.clients.kubernetes import ApiError, Kubernetes
from numafit.clients.status import StatusPort
from numafit.kube.objects import MOVED_AT
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.plans.board import Board
from numafit.scheduling.plans.movable import Movability, Rules
from numafit.scheduling.plans.plan import Move, Plan
from numafit.scheduling.report import ClusterReport, PodReport

_POLL_SECONDS = 0.5


class Stopped(Exception):
    """The cluster no longer matches the plan, or refuses it. What was done stays done."""


class Applier:
    def __init__(
        self,
        api: Kubernetes,
        status: StatusPort,
        report: ClusterReport,
        rules: Rules,
        landing_seconds: float,
        tell: Callable[[str], None],
    ) -> None:
        self._api, self._status, self._rules = api, status, rules
        self._landing_seconds, self._tell = landing_seconds, tell
        # As of the plan, so that its own moves start no cool-down against it.
        self._movability = Movability(report, rules)
        self.done: list[Move] = []

    async def apply(self, plan: Plan) -> None:
        for emptied in plan.emptied:
            await self._cordon(emptied.node)
            for move in (move for move in plan.moves if move.source == emptied.node):
                await self._move(move)
        for move in plan.moves if not plan.emptied else ():
            await self._move(move)

    async def _cordon(self, name: str) -> None:
        await self._api.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
        self._tell(f"cordoned {name}; `kubectl uncordon {name}` undoes that")
        await self._until(
            lambda now: any(n.name == name and n.spec and n.spec.cordoned for n in now.nodes),
            f"the extender has not seen {name} cordoned",
        )

    async def _move(self, move: Move) -> None:
        now = await self._status.get("/v1/cluster", ClusterReport)
        old = self._still_as_planned(move, now)
        await self._evict(old)
        self._tell(f"evicted {move.pod} from {move.source}")
        known = {told.pod.uid for told in now.pods or ()}

        def replacement(later: ClusterReport) -> PodReport | None:
            siblings = (
                told for told in later.pods or () if told.pod.controller == old.pod.controller
            )
            return next((told for told in siblings if told.pod.uid not in known), None)

        def has_landed(later: ClusterReport) -> bool:
            new = replacement(later)
            return bool(new and new.pod.phase != "Pending" and not new.in_flight)

        new = replacement(await self._until(replacement, f"nothing has replaced {move.pod}"))
        assert new is not None
        # Marked before it lands, so that a workload which lands badly is not evicted again at once.
        mark = {"uid": new.pod.uid, "annotations": {MOVED_AT: datetime.now(UTC).isoformat()}}
        await self._api.request("PATCH", _path(new), {"metadata": mark})
        new = replacement(await self._until(has_landed, f"{new.pod.label} has not started")) or new
        if new.pod.has_ended or not _is_as_predicted(move, new):
            found = "has failed" if new.pod.has_ended else f"landed on {_place(new.node, new.cpus)}"
            planned = _place(move.target, move.after.cpus if move.after else None)
            raise Stopped(f"{new.pod.label} {found}, where the plan has {planned}")
        self.done.append(move)
        self._tell(f"{new.pod.label} landed on {_place(new.node, new.cpus)}")
        # The next landing was predicted with these CPUs free. A dead node frees nothing, ever.
        if any(n.name == move.source and n.spec and n.spec.ready for n in now.nodes):
            await self._until(
                lambda later: all(
                    t.pod.uid != move.uid or t.pod.has_ended for t in later.pods or ()
                ),
                f"{move.pod} is still terminating",
            )

    def _still_as_planned(self, move: Move, now: ClusterReport) -> PodReport:
        if not now.is_current:
            raise Stopped("the extender has lost the API server, so its view may be old")
        old = next((told for told in now.pods or () if told.pod.uid == move.uid), None)
        if old is None or old.node != move.source or old.pod.has_ended:
            raise Stopped(f"{move.pod} is gone, or has been recreated")
        if reason := self._movability.why_not(old):
            raise Stopped(f"{move.pod} must now stay: {reason}")
        new = Board(now, self._rules.volumes).move(old)
        if new is None or not _is_as_predicted(move, new):
            raise Stopped(f"the cluster has changed: {move.pod} would no longer land as planned")
        return old

    async def _evict(self, told: PodReport) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": told.pod.name, "namespace": told.pod.namespace},
            "deleteOptions": {"preconditions": {"uid": told.pod.uid}},
        }
        try:
            await self._api.request("POST", f"{_path(told)}/eviction", eviction)
        except ApiError as error:
            if error.status in (404, 409):
                raise Stopped(f"{told.pod.label} is gone, or has been recreated") from error
            raise Stopped(f"{told.pod.label} was not evicted: {error}") from error

    async def _until(self, holds: Callable[[ClusterReport], object], failure: str) -> ClusterReport:
        deadline = time.monotonic() + self._landing_seconds
        while not holds(report := await self._status.get("/v1/cluster", ClusterReport)):
            if time.monotonic() > deadline:
                raise Stopped(f"{failure} after {self._landing_seconds:g} s")
            await asyncio.sleep(_POLL_SECONDS)
        return report


def _is_as_predicted(move: Move, new: PodReport) -> bool:
    """For a pod in the shared pool we only advise the scheduler, so any other node will do."""
    if not new.pod.request.exclusive_cpus:
        return new.node != move.source
    return new.node == move.target and (move.after is None or new.cpus == move.after.cpus)


def _path(told: PodReport) -> str:
    return f"/api/v1/namespaces/{told.pod.namespace}/pods/{told.pod.name}"


def _place(node: str | None, cpus: CpuSet | None) -> str:
    return f"{node}, CPUs {cpus}" if cpus else str(node)
