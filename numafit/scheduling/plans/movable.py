"""Which pods a plan may evict. What cannot be judged, or would lose work, is left alone."""

from msgspec import Struct

from numafit.kube.objects import ClusterPod
from numafit.kube.quantity import format_duration
from numafit.kube.selectors import LabelSelector
from numafit.scheduling.plans.board import Volumes
from numafit.scheduling.report import ClusterReport, PodReport

_REPLACING = ("ReplicaSet", "StatefulSet", "ReplicationController")


class Budget(Struct, frozen=True):
    namespace: str
    name: str
    selector: LabelSelector
    allowed: int


class Rules(Struct, frozen=True, kw_only=True):
    include_jobs: bool = False
    cool_down_seconds: float = 3600
    # Only the API server knows these. A claim that is not among the volumes cannot be judged.
    volumes: Volumes = {}
    budgets: tuple[Budget, ...] = ()


def why_volumes_hold(pod: ClusterPod, rules: Rules) -> str | None:
    if any((pod.namespace, claim) not in rules.volumes for claim in pod.claims):
        return "its volume is local, or where it can be reached is unknown"
    return None


class Movability:
    def __init__(self, report: ClusterReport, rules: Rules) -> None:
        self._report, self._rules = report, rules
        self._moved: dict[tuple[str, str], float] = {}
        for pod in (told.pod for told in report.pods or () if told.pod.moved_at):
            key = pod.namespace, pod.workload
            self._moved[key] = max(self._moved.get(key, 0), pod.moved_at or 0)

    def why_not(self, told: PodReport) -> str | None:
        pod, rules = told.pod, self._rules
        kind = pod.controller.kind if pod.controller else None
        if kind is None:
            return "no controller would replace it"
        if pod.belongs_to_node:
            return "it belongs to its node"
        if kind == "Job" and not rules.include_jobs:
            return "it is a Job's, and would lose its work; see --include-jobs"
        if kind not in (*_REPLACING, "Job"):
            return f"its controller, a {kind}, is unknown"
        if reason := pod.why_protected(self._report.time):
            return reason
        if pod.constraints.required_apart:
            return "it has required pod affinity"
        if pod.stays or pod.bad_annotation:
            return pod.stays or "its numafit annotations are invalid"
        if pod.scheduler != self._report.scheduler:
            return f"its scheduler is {pod.scheduler}"
        if pod.terminating or told.in_flight or pod.phase != "Running":
            return "it is starting or stopping"
        if reason := why_volumes_hold(pod, rules):
            return reason
        since = self._report.time - self._moved.get((pod.namespace, pod.workload), -1e18)
        if since < rules.cool_down_seconds:
            return f"its workload was moved {format_duration(max(0, since))} ago"
        for budget in rules.budgets:
            covers = budget.namespace == pod.namespace and budget.selector.matches(pod.labels)
            if covers and budget.allowed <= 0:
                return f"the disruption budget {budget.name} allows no eviction"
        return None
