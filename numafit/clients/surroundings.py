"""What plans need from the API server besides pods and nodes: volumes and disruption budgets."""

from typing import Any

from msgspec import field

from numafit.clients.kubernetes import Kubernetes
from numafit.clients.objects import Camel, Metadata
from numafit.kube.selectors import Expression, LabelSelector, NodeSelector, NodeTerm
from numafit.scheduling.plans.board import Volumes
from numafit.scheduling.plans.movable import Budget

_ZONE = "topology.kubernetes.io/zone"


class _ClaimReference(Camel):
    namespace: str = ""
    name: str = ""


class _VolumeAffinity(Camel):
    required: NodeSelector | None = None


class _VolumeSpec(Camel):
    claim_ref: _ClaimReference | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    local: dict[str, Any] | None = None
    host_path: dict[str, Any] | None = None


class _Phase(Camel):
    phase: str = ""


class _Volume(Camel):
    metadata: Metadata
    spec: _VolumeSpec
    status: _Phase = field(default_factory=_Phase)


class _BudgetSpec(Camel):
    selector: LabelSelector | None = None


class _BudgetStatus(Camel):
    disruptions_allowed: int = 0


class _Budget(Camel):
    metadata: Metadata
    spec: _BudgetSpec
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


async def read_volumes(api: Kubernetes) -> Volumes:
    """Local volumes are left out, so their pods stay."""
    volumes: Volumes = {}
    for volume in await api.list("/api/v1/persistentvolumes", _Volume):
        spec, claim = volume.spec, volume.spec.claim_ref
        if claim and spec.local is spec.host_path is None and volume.status.phase != "Released":
            nodes = spec.node_affinity.required
            if nodes is None and (zones := volume.metadata.labels.get(_ZONE)):
                nodes = NodeSelector(
                    (NodeTerm((Expression(_ZONE, "In", tuple(zones.split("__"))),)),)
                )
            volumes[claim.namespace, claim.name] = nodes
    return volumes


async def read_budgets(api: Kubernetes) -> tuple[Budget, ...]:
    return tuple(
        Budget(b.metadata.namespace, b.metadata.name, b.spec.selector, b.status.disruptions_allowed)
        for b in await api.list("/apis/policy/v1/poddisruptionbudgets", _Budget)
        if b.spec.selector is not None
    )
