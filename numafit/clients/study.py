"""The study as an Indexed Job whose pods each run `numafit self`."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import field

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import Camel, Metadata
from numafit.errors import InputError, Notice
from numafit.render.json import decode

_POLL_SECONDS = 1


@dataclass(frozen=True)
class Study:
    image: str
    pods: int = 5
    cpus: int = 20
    memory: str = "1Gi"
    hold: str = "60s"
    command: Sequence[str] = ()


class _Terminated(Camel):
    message: str = ""
    reason: str = ""


class _State(Camel):
    terminated: _Terminated | None = None


class _ContainerStatus(Camel):
    state: _State


class _Status(Camel):
    phase: str = "Pending"
    reason: str = ""
    container_statuses: list[_ContainerStatus] = field(default_factory=list)


class _Object(Camel):
    metadata: Metadata


class _Pod(_Object):
    status: _Status


def job(study: Study, scheduler: str, run: int) -> dict[str, Any]:
    """A pod reports through its termination message, which the timed command cannot disturb."""
    amounts = {"cpu": str(study.cpus), "memory": study.memory}
    workload = f"study-{scheduler}"[:63]
    own = ["--json", f"--hold={study.hold}", f"--workload={workload}", f"--run={run}"]
    timed = ["--", *study.command] if study.command else []
    facts = {"NUMAFIT_POD_NAME": "metadata.name", "NUMAFIT_NODE_NAME": "spec.nodeName"}
    container = {
        "name": "study",
        "image": study.image,
        "command": ["numafit", "self", *own, "--save=/dev/termination-log", *timed],
        "env": [{"name": n, "valueFrom": {"fieldRef": {"fieldPath": p}}} for n, p in facts.items()],
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    pod = {
        "schedulerName": scheduler,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
    }
    labels = {"numafit/workload": workload, "numafit/run": str(run)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": "numafit-study-"},
        "spec": {
            "completionMode": "Indexed",
            "completions": study.pods,
            "parallelism": study.pods,
            "backoffLimitPerIndex": 0,  # a pod that kubelet rejects is a result, not to be retried
            "ttlSecondsAfterFinished": 3600,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


async def run_job(
    api: Kubernetes, namespace: str, manifest: dict[str, Any], timeout: float
) -> tuple[list[str], list[Notice]]:
    """What the pods reported, and what became of the others. The Job is deleted afterwards."""
    jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
    made = decode(await api.request("POST", jobs, manifest), _Object).metadata
    selector, deadline = (
        f"batch.kubernetes.io/controller-uid={made.uid}",
        time.monotonic() + timeout,
    )
    try:
        while True:
            pods = await api.list(
                f"/api/v1/namespaces/{namespace}/pods", _Pod, labelSelector=selector
            )
            ended = [pod for pod in pods if pod.status.phase in ("Succeeded", "Failed")]
            if len(ended) >= (wanted := manifest["spec"]["completions"]):
                break
            if time.monotonic() > deadline:
                raise InputError(f"only {len(ended)} of {wanted} pods ended within {timeout:g} s")
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        await api.request("DELETE", f"{jobs}/{made.name}", {"propagationPolicy": "Background"})
    reports, losses = [], []
    for pod in ended:
        last = (
            next((s.state.terminated for s in pod.status.container_statuses), None) or _Terminated()
        )
        if last.message.startswith("{"):
            reports.append(last.message)
        else:
            text = f"{pod.metadata.name} reported nothing: {pod.status.reason or last.reason}"
            losses.append(Notice("study_pod_failed", text))
    return reports, losses
