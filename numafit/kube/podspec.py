"""Reading a Kubernetes pod spec into a request."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from numafit.errors import InputError
from numafit.kube.quantity import parse_count, parse_millis
from numafit.kube.request import ContainerKind, ContainerRequest, PodRequest, container_of, pod_of


class _Resources(Struct, frozen=True):
    """Amounts by resource name: thousandths for `cpu`, whole units for the rest."""

    requests: dict[str, int]  # a limit stands in for a missing request, as the API server has it
    limits: dict[str, int]


def parse_pod_spec(spec: object, place: str = "spec") -> PodRequest:
    """Equal specs share one value, so that many replicas cost the memory of one."""
    spec = _mapping(spec, place)
    containers: dict[str, ContainerRequest] = {}
    why_shared = None
    for where, kind, container in _containers(spec, place):
        name = container.get("name")
        if not isinstance(name, str) or not name:
            raise InputError(f"{where} has no name")
        if name in containers:
            raise InputError(f"{where}: the name {name[:63]!r} is used twice")
        resources = _resources(container.get("resources"), f"{where}.resources")
        containers[name] = container_of(name, kind, resources.requests)
        why_shared = why_shared or _why_not_guaranteed(name, resources)

    summed = pod_of(containers.values())
    whole = _resources(spec.get("resources"), f"{place}.resources")
    overhead = _amounts(spec.get("overhead"), f"{place}.overhead")
    stated = _amounts((spec.get("resources") or {}).get("requests"), place)

    def total(resource: str, of_containers: int) -> int:
        amount = stated.get(resource) or of_containers or whole.limits.get(resource, 0)
        return amount + overhead.get(resource, 0)

    pod_level = bool(whole.requests)
    if pod_level:
        why_shared = "the pod has pod-level resources, which the CPU manager does not pin"
    return _shared(
        PodRequest(
            summed.containers,
            total("cpu", summed.millicpus),
            total("memory", summed.memory_bytes),
            why_shared,
            summed.devices,
            pod_level,
        )
    )


@lru_cache(maxsize=1024)
def _shared(request: PodRequest) -> PodRequest:
    return request


def _containers(
    spec: Mapping[str, Any], place: str
) -> Iterator[tuple[str, ContainerKind, Mapping[str, Any]]]:
    if not spec.get("containers"):
        raise InputError(f"{place} has no containers")
    for key in ("initContainers", "containers"):
        listed = spec.get(key) or []
        if not isinstance(listed, list):
            raise InputError(f"{place}.{key} must be a list")
        for index, item in enumerate(listed):
            where = f"{place}.{key}[{index}]"
            container = _mapping(item, where)
            if key == "containers":
                yield where, "app", container
            elif container.get("restartPolicy") == "Always":
                yield where, "sidecar", container
            else:
                yield where, "init", container


def _why_not_guaranteed(name: str, resources: _Resources) -> str | None:
    for resource in ("cpu", "memory"):
        limit = resources.limits.get(resource)
        if not limit:
            return f"the pod is not Guaranteed: {name} has no {resource} limit"
        if resources.requests[resource] != limit:
            return f"the pod is not Guaranteed: {name}'s {resource} request differs from its limit"
    return None


def _resources(value: object, place: str) -> _Resources:
    resources = _mapping(value or {}, place)
    limits = _amounts(resources.get("limits"), f"{place}.limits")
    return _Resources(limits | _amounts(resources.get("requests"), f"{place}.requests"), limits)


def _amounts(value: object, place: str) -> dict[str, int]:
    amounts = {}
    for resource, quantity in _mapping(value or {}, place).items():
        try:
            amounts[str(resource)] = (parse_millis if resource == "cpu" else parse_count)(quantity)
        except InputError as error:
            raise InputError(f"{place}.{resource}: {error}") from error
    return amounts


def _mapping(value: object, place: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{place} must be a mapping")
    return value
