"""Finding what can be given back, and how; and doing that in namespaces that opt in."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from numafit.clients.kubernetes import ApiError, Kubernetes
from numafit.clients.objects import Camel, Metadata, seconds
from numafit.kube.objects import KEEP, ClusterPod
from numafit.scheduling.plans.idle import IdlePod, is_expired
from numafit.scheduling.report import ClusterReport

OPT_IN = "numafit/reclaim"
_NOTEBOOK_STOPPED = "kubeflow-resource-stopped"
_WORKFLOWS = "/apis/argoproj.io/v1alpha1"


class Action(Struct, frozen=True):
    """One API call. It names the object's UID or version, so a changed one is left alone."""

    what: str
    method: str
    path: str
    body: dict[str, Any]
    resume: str | None = None


class _Object(Camel):
    metadata: Metadata


class _ClaimRetention(Camel):
    when_scaled: str = "Retain"


class _StatefulSetSpec(Camel):
    replicas: int = 1
    persistent_volume_claim_retention_policy: _ClaimRetention = field(
        default_factory=_ClaimRetention
    )


class _StatefulSet(_Object):
    spec: _StatefulSetSpec


class _TtlSpec(Camel):
    ttl_strategy: dict[str, int] = field(default_factory=dict)  # a Workflow's
    ttl_seconds_after_finished: int | None = None  # a Job's


class _WorkflowStatus(Camel):
    phase: str = ""
    finished_at: datetime | None = None


class _Finishing(_Object):
    spec: _TtlSpec = field(default_factory=_TtlSpec)
    status: _WorkflowStatus = field(default_factory=_WorkflowStatus)


class Finished(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    finished: float | None
    action: Action | str  # or why there is none


class Reclaimer:
    def __init__(self, api: Kubernetes, opted_in: set[str]) -> None:
        self._api, self._opted_in = api, opted_in

    @staticmethod
    async def connect(api: Kubernetes) -> "Reclaimer":
        namespaces = await api.list("/api/v1/namespaces", _Object, labelSelector=f"{OPT_IN}=true")
        return Reclaimer(api, {namespace.metadata.name for namespace in namespaces})

    async def way_to_stop(self, idle: IdlePod) -> Action | str:
        pod, owner = idle.pod, idle.pod.controller
        if refusal := self._why_not(pod.namespace, pod.keep):
            return refusal
        if owner is None or owner.kind != "StatefulSet":
            return "only a Notebook or a single-replica StatefulSet can be stopped and resumed"
        path = f"/apis/apps/v1/namespaces/{pod.namespace}/statefulsets/{owner.name}"
        found = await self._get(path, _StatefulSet)
        if found is None or found.metadata.uid != owner.uid or found.spec.replicas != 1:
            return "its StatefulSet does not have exactly one replica"
        if found.metadata.is_kept:
            return f"its StatefulSet is marked {KEEP}"
        if found.spec.persistent_volume_claim_retention_policy.when_scaled != "Retain":
            return "scaling its StatefulSet down would delete its volumes"
        if manager := found.metadata.controller:
            if manager.kind != "Notebook.kubeflow.org":
                return f"its StatefulSet is managed by a {manager.kind}"
            return await self._stop_notebook(pod.namespace, manager.name)
        change = {
            "metadata": {"resourceVersion": found.metadata.resource_version},
            "spec": {"replicas": 0},
        }
        resume = f"kubectl -n {pod.namespace} scale statefulset {owner.name} --replicas=1"
        return Action(
            f"scale StatefulSet {pod.namespace}/{owner.name} to 0",
            "PATCH",
            f"{path}/scale",
            change,
            resume,
        )

    async def finished(self, report: ClusterReport, ttl: float) -> AsyncIterator[Finished]:
        jobs = {job.metadata.uid: job for job in await self._list("/apis/batch/v1/jobs")}
        for pod in (told.pod for told in report.pods or () if told.pod.has_ended):
            # A Workflow needs its pods while it runs, and takes them with it.
            in_workflow = pod.controller and pod.controller.kind == "Workflow.argoproj.io"
            job = jobs.get(pod.controller.uid) if pod.controller else None
            own = [pod.ttl_seconds, job.spec.ttl_seconds_after_finished if job else None]
            least = min((value for value in own if value is not None), default=None)
            if not (in_workflow or pod.terminating) and is_expired(
                pod.finished, least, ttl, report.time
            ):
                yield self._deletion_of_pod(pod)
        for flow in await self._list(f"{_WORKFLOWS}/workflows"):
            meta, ended = flow.metadata, seconds(flow.status.finished_at)
            key = (
                "secondsAfterSuccess" if flow.status.phase == "Succeeded" else "secondsAfterFailure"
            )
            own_ttl = flow.spec.ttl_strategy.get(
                key, flow.spec.ttl_strategy.get("secondsAfterCompletion")
            )
            is_over = (
                flow.status.phase in ("Succeeded", "Failed", "Error")
                and not meta.deletion_timestamp
            )
            if is_over and is_expired(ended, own_ttl, ttl, report.time):
                path = f"{_WORKFLOWS}/namespaces/{meta.namespace}/workflows/{meta.name}"
                # By version, since a Workflow that is retried keeps its UID.
                guard = {"resourceVersion": meta.resource_version}
                action = _deletion(f"Workflow {meta.namespace}/{meta.name}", path, guard)
                refusal = self._why_not(meta.namespace, meta.is_kept)
                yield Finished("Workflow", meta.namespace, meta.name, ended, refusal or action)

    async def perform(self, action: Action) -> None:
        await self._api.request(action.method, action.path, action.body)

    def _deletion_of_pod(self, pod: ClusterPod) -> Finished:
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        action = _deletion(f"pod {pod.label}", path, {"uid": pod.uid})
        refusal = self._why_not(pod.namespace, pod.keep)
        return Finished("Pod", pod.namespace, pod.name, pod.finished, refusal or action)

    async def _stop_notebook(self, namespace: str, name: str) -> Action | str:
        path = f"/apis/kubeflow.org/v1/namespaces/{namespace}/notebooks/{name}"
        if (notebook := await self._get(path, _Object)) is None:
            return "its Notebook is gone"
        meta = notebook.metadata
        if meta.is_kept or _NOTEBOOK_STOPPED in meta.annotations:
            return f"its Notebook is marked {KEEP}" if meta.is_kept else "its Notebook is stopping"
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        change = {"metadata": {"uid": meta.uid, "annotations": {_NOTEBOOK_STOPPED: stamp}}}
        resume = f"kubectl -n {namespace} annotate notebook {name} {_NOTEBOOK_STOPPED}-"
        return Action(f"stop Notebook {namespace}/{name}", "PATCH", path, change, resume)

    def _why_not(self, namespace: str, is_kept: bool) -> str | None:
        if namespace not in self._opted_in:
            return f"its namespace lacks the label {OPT_IN}=true"
        return f"it is marked {KEEP}" if is_kept else None

    async def _get(self, path: str, kind: type[Any]) -> Any:
        try:
            return await self._api.get(path, kind)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _list(self, path: str) -> list[_Finishing]:
        try:
            return await self._api.list(path, _Finishing)
        except ApiError as error:
            if error.status != 404:  # Argo is not installed
                raise
            return []


def _deletion(what: str, path: str, guard: dict[str, str]) -> Action:
    return Action(
        f"delete {what}",
        "DELETE",
        path,
        {"preconditions": guard, "propagationPolicy": "Background"},
    )
