"""Nodes as the API server sends them, cut down to what we keep."""

import sys

from msgspec import field

from numafit.clients.objects import Camel, Condition, Metadata, interned, seconds
from numafit.errors import InputError
from numafit.kube import objects, selectors
from numafit.kube.objects import ClusterNode
from numafit.kube.quantity import parse_count, parse_millis
from numafit.kube.resources import Resources, resources_of
from numafit.kubelet.options import parse_version

_NODE_MARKS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


class _NodeSpec(Camel):
    unschedulable: bool = False
    taints: tuple[selectors.Taint, ...] = ()


class _NodeInfo(Camel):
    kubelet_version: str = ""


class _NodeStatus(Camel):
    allocatable: dict[str, str] = field(default_factory=dict)
    capacity: dict[str, str] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    node_info: _NodeInfo = field(default_factory=_NodeInfo)


class ApiNode(Camel):
    metadata: Metadata
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def cluster_node(node: ApiNode) -> ClusterNode:
    meta, amounts = node.metadata, node.status.allocatable
    ready = next((c for c in node.status.conditions if c.type == "Ready"), None)
    try:
        version = parse_version(node.status.node_info.kubelet_version)
    except InputError:
        version = None
    is_marked = any(meta.annotations.get(mark) == "true" for mark in _NODE_MARKS)
    allocatable = _node_resources(amounts)
    return ClusterNode(
        name=sys.intern(meta.name),
        uid=meta.uid,
        millicpus=allocatable.cpus,
        memory_bytes=allocatable.memory,
        hugepages=allocatable.hugepages,
        devices=allocatable.devices,
        device_capacity=_node_resources(node.status.capacity).devices,
        max_pods=parse_count(amounts.get("pods", 0)),
        labels=interned(meta.labels),
        taints=node.spec.taints,
        ready=ready is None or ready.status == "True",
        ready_since=seconds(
            (ready.last_transition_time if ready else None) or meta.creation_timestamp
        )
        or 0.0,
        cordoned=node.spec.unschedulable,
        keep=meta.is_kept or is_marked or objects.CONTROL_PLANE in meta.labels,
        kubelet_version=version,
    )


def _node_resources(quantities: dict[str, str]) -> Resources:
    counts = {name: parse_count(quantity) for name, quantity in quantities.items()}
    return resources_of(counts | {"cpu": parse_millis(quantities.get("cpu", 0))})
