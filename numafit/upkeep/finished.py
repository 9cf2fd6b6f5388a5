"""Finished pods and Argo Workflows that have been kept long enough."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct, field

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import Camel, Condition, Metadata, seconds
from numafit.errors import ApiError
from numafit.kube.objects import KEEP, TTL, ClusterPod, Controller
from numafit.kube.scope import Scope
from numafit.scheduling.report import ClusterReport
from numafit.upkeep.live import pod_path
from numafit.upkeep.reclaim import Action

_ARGO = "/apis/argoproj.io/v1alpha1"
_ARCHIVING = "workflows.argoproj.io/workflow-archiving-status"
_COMPLETED = "workflows.argoproj.io/completed"
_ARGO_TTL_KEYS = {"Succeeded": "secondsAfterSuccess", "Failed": "secondsAfterFailure"}


class Finished(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    age_seconds: float
    action: Action | str  # or why there is none


class _JobSpec(Camel):
    ttl_seconds_after_finished: int | None = None


class _JobStatus(Camel):
    conditions: tuple[Condition, ...] = ()


class _Job(Camel):
    metadata: Metadata
    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)

    @property
    def finished(self) -> float | None:
        for condition in self.status.conditions:
            if condition.type in ("Complete", "Failed") and condition.status == "True":
                return seconds(condition.last_transition_time)
        return None


class _WorkflowSpec(Camel):
    ttl_strategy: dict[str, int] | None = None


class _WorkflowStatus(Camel):
    phase: str = ""
    finished_at: datetime | None = None
    stored_workflow_template_spec: _WorkflowSpec = field(default_factory=_WorkflowSpec)


class _Workflow(Camel):
    metadata: Metadata
    spec: _WorkflowSpec = field(default_factory=_WorkflowSpec)
    status: _WorkflowStatus = field(default_factory=_WorkflowStatus)

    @property
    def ttl_seconds(self) -> int | None:
        """As Argo has it: the Workflow's own strategy, or else its template's."""
        inherited = self.status.stored_workflow_template_spec.ttl_strategy
        strategy = self.spec.ttl_strategy or inherited or {}
        key = _ARGO_TTL_KEYS.get(self.status.phase, "")
        return strategy.get(key, strategy.get("secondsAfterCompletion"))


async def find_finished(
    api: Kubernetes, report: ClusterReport, scope: Scope, default_ttl: float
) -> list[Finished]:
    jobs = {job.metadata.uid: job for job in await api.list("/apis/batch/v1/jobs", _Job)}
    try:
        workflows = await api.list(f"{_ARGO}/workflows", _Workflow)
    except ApiError as error:
        if error.status != 404:  # Argo is not installed
            raise
        workflows = []
    pods = [s.pod for s in report.pods or () if scope.holds(s.pod.namespace, s.pod.labels)]
    workflows = [w for w in workflows if scope.holds(w.metadata.namespace, w.metadata.labels)]
    return [
        *_expired_pods(pods, jobs, report.time, default_ttl),
        *_expired_workflows(workflows, report.time, default_ttl),
    ]


def _expired_pods(
    pods: list[ClusterPod], jobs: dict[str, _Job], now: float, default_ttl: float
) -> Iterator[Finished]:
    for pod in pods:
        owner = pod.controller
        # A Workflow needs its pods while it runs, and takes them with it.
        is_in_workflow = owner is not None and owner.kind == "Workflow.argoproj.io"
        if pod.finished is None or pod.terminating or is_in_workflow:
            continue
        age, ttls, manager = now - pod.finished, [pod.ttl_seconds], owner
        refusal = _why_kept("it", pod.keep, pod.has_unreadable_ttl)
        if job := jobs.get(owner.uid if owner else ""):
            if job.finished is None:
                continue
            meta = job.metadata
            age, manager = min(age, now - job.finished), meta.controller
            ttls += [job.spec.ttl_seconds_after_finished, meta.ttl_seconds]
            refusal = refusal or _why_kept("its Job", meta.is_kept, meta.has_unreadable_ttl)
        own_ttl = _longest(ttls)
        if age >= (default_ttl if own_ttl is None else own_ttl):
            if own_ttl is None:
                refusal = refusal or _why_managed(manager)
            deletion = _deletion(f"pod {pod.label}", pod_path(pod), {"uid": pod.uid}, pod)
            yield Finished("Pod", pod.namespace, pod.name, age, refusal or deletion)


def _expired_workflows(
    workflows: list[_Workflow], now: float, default_ttl: float
) -> Iterator[Finished]:
    for workflow in workflows:
        meta, finished = workflow.metadata, seconds(workflow.status.finished_at)
        is_over = workflow.status.phase in ("Succeeded", "Failed", "Error")
        if not is_over or finished is None or meta.deletion_timestamp:
            continue
        age = now - finished
        own_ttl = _longest([workflow.ttl_seconds, meta.ttl_seconds])
        if age < (default_ttl if own_ttl is None else own_ttl):
            continue
        refusal = _why_kept("it", meta.is_kept, meta.has_unreadable_ttl)
        if own_ttl is None:
            refusal = refusal or _why_managed(meta.controller)
        if meta.labels.get(_ARCHIVING) == "Pending":
            refusal = "it is waiting to be archived"
        elif meta.labels.get(_COMPLETED) == "false":
            refusal = "Argo has not completed it"
        deletion = _deletion(
            f"Workflow {meta.namespace}/{meta.name}",
            f"{_ARGO}/namespaces/{meta.namespace}/workflows/{meta.name}",
            # By version, since a Workflow that is retried keeps its UID.
            {"resourceVersion": meta.resource_version},
        )
        yield Finished("Workflow", meta.namespace, meta.name, age, refusal or deletion)


def _longest(ttls: list[float | None]) -> float | None:
    return max((ttl for ttl in ttls if ttl is not None), default=None)


def _why_kept(subject: str, is_marked: bool, has_unreadable_ttl: bool) -> str | None:
    if is_marked:
        return f"{subject} is marked {KEEP}"
    return f"{subject} has a {TTL} that is not a duration" if has_unreadable_ttl else None


def _why_managed(manager: Controller | None) -> str | None:
    """A CronJob has its history limits, and an operator may run a deleted pod again."""
    if manager and (manager.kind == "CronJob" or "." in manager.kind):
        return f"its {manager.kind} decides how long it is kept"
    return None


def _deletion(
    what: str, path: str, preconditions: dict[str, str], pod: ClusterPod | None = None
) -> Action:
    body = {"preconditions": preconditions, "propagationPolicy": "Background"}
    return Action(f"delete {what}", "DELETE", path, body, pod=pod)
