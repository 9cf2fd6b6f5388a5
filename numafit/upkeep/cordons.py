"""Cordoning nodes so that a later run can tell which are ours, and which we did not finish.

The labels are set in the same request as the cordon. They alone prove nothing, since someone may
have uncordoned the node and cordoned it again; the API server's record of who last set
`spec.unschedulable` does.
"""

from collections.abc import Callable
from typing import Any

from msgspec import field

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import Camel, Metadata
from numafit.errors import ApiError
from numafit.kube.objects import CORDONED_BY, DRAINING, ClusterNode
from numafit.upkeep.live import Stopped

_FIELD_MANAGER = "numafit-plan"
_ATTEMPTS = 5  # kubelet and controllers write to a Node too

_Patch = dict[str, Any]


class _ManagedFields(Camel):
    manager: str = ""
    fields_v1: dict[str, Any] = field(default_factory=dict)


class _Metadata(Metadata):
    managed_fields: tuple[_ManagedFields, ...] = ()


class _Spec(Camel):
    unschedulable: bool = False


class _Node(Camel):
    metadata: _Metadata
    spec: _Spec

    @property
    def is_cordoned_by_us(self) -> bool:
        managers = {
            entry.manager
            for entry in self.metadata.managed_fields
            if "f:unschedulable" in entry.fields_v1.get("f:spec", {})
        }
        return self.spec.unschedulable and managers == {_FIELD_MANAGER}


async def cordon(api: Kubernetes, node: ClusterNode, plan_kind: str) -> bool:
    """False if it was cordoned already."""

    def change(live: _Node) -> _Patch | None:
        if live.metadata.uid != node.uid:
            raise Stopped(f"the node {node.name} has been recreated")
        if live.spec.unschedulable:
            return None
        labels = {CORDONED_BY: plan_kind, DRAINING: "true"}
        return {"metadata": {"labels": labels}, "spec": {"unschedulable": True}}

    return bool(await _update(api, node.name, change))


async def mark_finished(api: Kubernetes, name: str) -> None:
    def change(live: _Node) -> _Patch | None:
        is_marked = DRAINING in live.metadata.labels
        return {"metadata": {"labels": {DRAINING: None}}} if is_marked else None

    await _update(api, name, change)


async def marked_nodes(api: Kubernetes, plan_kind: str) -> list[str]:
    marked = await api.list("/api/v1/nodes", _Node, labelSelector=f"{CORDONED_BY}={plan_kind}")
    return [node.metadata.name for node in marked if _undoing(node)]


async def uncordon_if_unfinished(api: Kubernetes, name: str) -> bool:
    return "spec" in (await _update(api, name, _undoing) or {})


def _undoing(node: _Node) -> _Patch | None:
    unmarked = {"metadata": {"labels": {CORDONED_BY: None, DRAINING: None}}}
    if not node.is_cordoned_by_us:
        return unmarked
    if DRAINING in node.metadata.labels:
        return unmarked | {"spec": {"unschedulable": False}}
    return None


async def _update(
    api: Kubernetes, name: str, change: Callable[[_Node], _Patch | None]
) -> _Patch | None:
    """Read, decide and write, such that the write fails if the node has changed since the read."""
    path = f"/api/v1/nodes/{name}"
    for _ in range(_ATTEMPTS):
        node = await api.get(path, _Node)
        if (patch := change(node)) is None:
            return None
        patch["metadata"]["resourceVersion"] = node.metadata.resource_version
        try:
            await api.request("PATCH", path, patch, query={"fieldManager": _FIELD_MANAGER})
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            return patch
    raise Stopped(f"the node {name} keeps changing")
