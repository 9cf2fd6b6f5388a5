"""The pod that a manifest describes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numafit.collectors.documents import parse_documents
from numafit.collectors.text import read_stdin, read_text
from numafit.errors import InputError, located
from numafit.kube.podspec import parse_pod_spec
from numafit.kube.request import PodRequest

_TEMPLATED = ("Deployment", "StatefulSet", "Job", "DaemonSet", "ReplicaSet")
_SPEC_PATHS = {
    "Pod": "spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(_TEMPLATED, "spec.template.spec"),
}


def load_pod(path: Path) -> PodRequest:
    """Other objects in the file, such as a Service, are passed over. `-` is standard input."""
    text = read_stdin() if str(path) == "-" else read_text(path)
    workloads = list(_workloads(parse_documents(text, str(path))))
    if len(workloads) != 1:
        found = f"{len(workloads)} workloads" if workloads else "no workload"
        raise InputError(f"{path}: holds {found}; give one of kind {', '.join(_SPEC_PATHS)}")
    spec: Any = workloads[0]
    place = _SPEC_PATHS[spec["kind"]]
    for key in place.split("."):
        spec = spec.get(key) if isinstance(spec, dict) else None
    with located(path):
        return parse_pod_spec(spec, place)


def _workloads(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _workloads(document["items"])
        elif isinstance(document, dict) and str(document.get("kind")) in _SPEC_PATHS:
            yield document
