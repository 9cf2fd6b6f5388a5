"""The running extender: watches, polls, and the waking of pods that wait."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from numafit.clients.agents import Agents
from numafit.clients.kubernetes import ApiError, Kubernetes
from numafit.clients.objects import ApiNode, ApiPod, cluster_node, cluster_pod
from numafit.clients.watch import Watch
from numafit.extender.decide import Decider
from numafit.extender.view import ClusterView
from numafit.kube.objects import AGENT_LABELS, WOKEN_AT, ClusterPod
from numafit.scheduling.fleet import Strategy

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_TICKS_TO_EXPIRY = 4
_BINDING_SECONDS = 1
_FIRST_POLLS_SECONDS = 15  # the longest that readiness waits for agents


@dataclass(frozen=True)
class ExtenderSettings:
    strategy: Strategy = "pack"
    scheduler_name: str = "numafit"
    agents: dict[str, str] = field(default_factory=dict)  # URLs by node; replaces discovery
    agent_namespace: str | None = None
    agent_scheme: str = "http"


class Extender:
    def __init__(self, api: Kubernetes, agents: Agents, settings: ExtenderSettings) -> None:
        self.settings, self.agents, self._api = settings, agents, api
        self.view = ClusterView(settings.strategy)
        self.decider = Decider(self.view, lambda n: not settings.agents or n in settings.agents)
        self.agent_urls: dict[str, str] = {}
        self.is_ready = False
        self._polls: dict[str, asyncio.Task[None]] = {}
        self._agent_pods: dict[str, str] = {}  # UIDs by node
        self._to_wake: dict[str, ClusterPod] = {}
        self._binding, self._bindings_flow = asyncio.Event(), True
        view = self.view
        view.on_bound = self._note_binding
        self._watches = [
            self._watch("nodes", ApiNode, self._put_node, view.delete_node, self._node_names),
            self._watch("pods", ApiPod, self._put_pod, self._delete_pod, view.pods.keys),
        ]

    @property
    def api_problem(self) -> str | None:
        return next((watch.problem for watch in self._watches if watch.problem), None)

    async def run(self) -> None:
        for node, url in self.settings.agents.items():
            self._follow(node, url)
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (*(watch.run() for watch in self._watches), self._tick(), self._wake()):
                    tasks.create_task(work)
        finally:
            for poll in self._polls.values():
                poll.cancel()

    async def until_next_in_line(self, uid: str) -> None:
        """Hold an answer until the pods reserved before it on its node are bound.

        Bindings race each other, and kubelet admits in the order that they land. One that takes
        long is waiting for something else, so we hold no more answers until bindings flow again.
        """
        try:
            async with asyncio.timeout(_BINDING_SECONDS):
                while self._bindings_flow and self.view.follows_a_reservation(uid):
                    self._binding.clear()
                    await self._binding.wait()
        except TimeoutError:
            log.info("a binding is taking long, so pods may reach their kubelet out of order")
            self._bindings_flow = False

    def _note_binding(self) -> None:
        self._bindings_flow = True
        self._binding.set()

    def _watch(
        self,
        plural: str,
        kind: type[Any],
        put: Callable[[Any], str],
        delete: Callable[[str], None],
        known: Callable[[], Iterable[str]],
    ) -> Watch[Any]:
        """`put` returns the object's key. What a new listing leaves out is gone."""
        unlisted: set[str] = set()

        def on_listed() -> None:
            while unlisted:
                delete(unlisted.pop())

        return Watch(
            self._api,
            f"/api/v1/{plural}",
            kind,
            on_listing=lambda: unlisted.update(known()),
            on_listed=on_listed,
            on_put=lambda item: unlisted.discard(put(item)),
            on_delete=lambda item: delete(put(item)),
        )

    def _node_names(self) -> list[str]:
        return [name for name, ledger in self.view.ledgers.items() if ledger.node]

    def _put_node(self, node: ApiNode) -> str:
        self.view.put_node(cluster_node(node))
        return node.metadata.name

    def _put_pod(self, told: ApiPod) -> str:
        self.view.put_pod(pod := cluster_pod(told))
        if pod.node and AGENT_LABELS.items() <= pod.labels.items() and not self.settings.agents:
            is_ours = self.settings.agent_namespace in (None, pod.namespace)
            if (
                is_ours
                and (address := told.status.pod_ip)
                and not (pod.terminating or pod.has_ended)
            ):
                ports = (port.container_port for c in told.spec.containers for port in c.ports)
                host = f"[{address}]" if ":" in address else address
                self._agent_pods[pod.node] = pod.uid
                self._follow(pod.node, f"{self.settings.agent_scheme}://{host}:{next(ports, 9820)}")
        return pod.uid

    def _delete_pod(self, uid: str) -> None:
        pod = self.view.pods.get(uid)
        if pod and pod.node and self._agent_pods.get(pod.node) == uid:
            del self._agent_pods[pod.node], self.agent_urls[pod.node]
            self._polls.pop(pod.node).cancel()
            self.view.agent_gone(pod.node)
        self.view.delete_pod(uid)

    def _follow(self, node: str, url: str) -> None:
        if self.agent_urls.get(node) == url:
            return
        if node in self._polls:
            self._polls[node].cancel()
        on_state, on_failure = (
            partial(f, node) for f in (self.view.put_state, self.view.agent_failed)
        )
        self.agent_urls[node] = url
        self._polls[node] = asyncio.create_task(self.agents.follow(url, on_state, on_failure))

    async def _tick(self) -> None:
        await self._become_ready()
        while True:
            self.view.expire(self.api_problem is None)
            for _ in range(_TICKS_TO_EXPIRY):
                self._to_wake |= {pod.uid: pod for pod in self.decider.due_to_wake()}
                await asyncio.sleep(_TICK_SECONDS)

    async def _become_ready(self) -> None:
        def has_tried(node: str) -> bool:
            ledger = self.view.ledgers.get(node)
            return bool(ledger and (ledger.heard or ledger.problem))

        while not all(watch.has_listed for watch in self._watches):
            await asyncio.sleep(0.05)
        deadline = time.monotonic() + _FIRST_POLLS_SECONDS
        while not all(map(has_tried, self.agent_urls)) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        self.view.order_by_age()
        self.decider.adopt_refused_pods()
        nodes = len(self.view.fleet.nodes)
        self.is_ready = True
        log.info(
            "ready: %d nodes, %d pods, %d agents", nodes, len(self.view.pods), len(self.agent_urls)
        )

    async def _wake(self) -> None:
        """Our only write. A changed annotation makes the scheduler try the pod again."""
        while True:
            await asyncio.sleep(0.02 if self._to_wake else _TICK_SECONDS / 2)
            if not self._to_wake:
                continue
            pod = self._to_wake.pop(next(iter(self._to_wake)))
            if pod.uid not in self.view.pods or self.view.node_of(self.view.pods[pod.uid]):
                continue
            # With the UID, the patch cannot reach a new pod of the same name.
            change = {"uid": pod.uid, "annotations": {WOKEN_AT: datetime.now(UTC).isoformat()}}
            try:
                path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
                await self._api.request("PATCH", path, {"metadata": change})
            except ApiError as error:
                log.warning("cannot wake %s: %s", pod.label, error)
                if error.status is None or error.status >= 429:
                    self._to_wake[pod.uid] = pod
                    await asyncio.sleep(1)
