"""A real cluster's pinned pods, running and ended, in the terms of a scenario."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numafit.kube.objects import ClusterNode, ClusterPod
from numafit.kube.request import ContainerRequest, PodRequest, pod_of
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import Score, score
from numafit.observe.history import Placement
from numafit.scheduling.report import ClusterReport
from numafit.simulation.scenario import AddPod, NodeSpec

MAX_ENDED_PODS = 5000


class ObservedPod(Struct, frozen=True, kw_only=True):
    uid: str
    namespace: str
    workload: str
    request: PodRequest
    node: str
    placement: Score  # what kubelet really gave it
    started: float
    ended: float | None = None
    allowed_nodes: frozenset[str]

    def arrival(self) -> AddPod:
        runs_for = None if self.ended is None else max(0.0, self.ended - self.started)
        return AddPod(self.started, self.uid, self.request, runs_for, nodes=self.allowed_nodes)


class Observed(Struct, frozen=True):
    nodes: tuple[NodeSpec, ...]  # each less the requests of its unpinned pods, which stay put
    pods: tuple[ObservedPod, ...]  # in the order that they started
    ended_left_out: int  # beyond MAX_ENDED_PODS


def observe(report: ClusterReport, history: Iterable[Placement]) -> Observed:
    """Only nodes whose kubelet can be modelled take part."""
    specs = {node.name: node for node in _node_specs(report)}
    filters = _NodeFilters([n.spec for n in report.nodes if n.spec and n.name in specs])
    placements_by_uid = defaultdict[str, list[Placement]](list)
    for placement in history:
        placements_by_uid[placement.pod_uid].append(placement)

    running = []
    for listed in report.pods or ():
        pod, node = listed.pod, listed.node
        if node in specs and listed.cpus and not listed.in_flight:
            starts = [placement.started for placement in placements_by_uid.pop(pod.uid, ())]
            running.append(
                ObservedPod(
                    uid=pod.uid,
                    namespace=pod.namespace,
                    workload=pod.workload,
                    request=_cpus_and_memory(pod.request),
                    node=node,
                    placement=score(specs[node].model.topology, listed.cpus),
                    started=min(starts, default=pod.started or pod.created),
                    allowed_nodes=filters.nodes_for(pod, node),
                )
            )
    ended = list(_ended_pods(report, placements_by_uid.values(), specs, filters))
    ended.sort(key=lambda pod: pod.started)
    # Kubernetes keeps whole seconds. Within one, kubelet gave the lowest CPUs to the first.
    pods = sorted(
        [*ended[-MAX_ENDED_PODS:], *running], key=lambda p: (p.started, p.placement.cpus.lowest)
    )
    return Observed(tuple(specs.values()), tuple(pods), max(0, len(ended) - MAX_ENDED_PODS))


def _node_specs(report: ClusterReport) -> Iterator[NodeSpec]:
    unpinned = defaultdict[str | None, list[PodRequest]](list)
    for listed in report.pods or ():
        if not listed.pod.has_ended and not listed.cpus:
            unpinned[listed.node].append(listed.pod.request)
    models = [machine.model() for machine in report.machines]
    for node in report.nodes:
        if node.spec and node.machine is not None and node.pinned_pods is not None:
            millicpus = node.spec.millicpus - sum(pod.millicpus for pod in unpinned[node.name])
            memory = node.spec.memory_bytes - sum(pod.memory_bytes for pod in unpinned[node.name])
            yield NodeSpec(node.name, models[node.machine], max(1, millicpus), max(1, memory))


class _NodeFilters:
    """Which nodes a pod could have gone to. Pods with like wishes share the answer."""

    def __init__(self, nodes: Sequence[ClusterNode]) -> None:
        # A node that is cordoned today took pods before.
        self._nodes = {node.name: _when_open(node) for node in nodes}
        self._answers: dict[object, frozenset[str]] = {}

    def nodes_for(self, pod: ClusterPod, own_node: str) -> frozenset[str]:
        if pod.belongs_to_node or pod.claims:  # a volume may be on its node alone
            return frozenset([own_node])
        wishes, devices = pod.constraints, frozenset(pod.request.devices)
        key = repr((wishes.node_selector, wishes.required_nodes, wishes.tolerations)), devices
        if key not in self._answers:
            self._answers[key] = frozenset(
                name
                for name, node in self._nodes.items()
                if node.accepts(pod) and devices <= dict(node.devices).keys()
            )
        allowed = self._answers[key]
        return allowed if own_node in allowed else allowed | {own_node}

    def nodes_like(self, name: str) -> frozenset[str]:
        """For a pod whose spec is lost, the nodes that seem to be of the same pool."""
        key = _pool(self._nodes[name])
        if key not in self._answers:
            alike = (node.name for node in self._nodes.values() if _pool(node) == key)
            self._answers[key] = frozenset(alike)
        return self._answers[key]


def _when_open(node: ClusterNode) -> ClusterNode:
    lasting = tuple(t for t in node.taints if not t.key.startswith("node.kubernetes.io/"))
    return replace(node, ready=True, cordoned=False, taints=lasting)


def _pool(node: ClusterNode) -> object:
    return node.millicpus, node.taints


def _ended_pods(
    report: ClusterReport,
    histories: Iterable[list[Placement]],
    specs: dict[str, NodeSpec],
    filters: _NodeFilters,
) -> Iterator[ObservedPod]:
    """History knows only CPUs. The rest comes from the pod, or from a like one, if still listed."""
    listed = [entry.pod for entry in report.pods or () if entry.pod.request.exclusive_cpus]
    by_uid = {pod.uid: pod for pod in listed}
    by_kind = {(pod.namespace, pod.workload, pod.request.exclusive_cpus): pod for pod in listed}
    for placements in histories:
        last = max(placements, key=lambda placement: placement.started)
        ends = [placement.ended for placement in placements if placement.ended is not None]
        if len(ends) < len(placements) or last.node not in specs:
            continue
        # Init containers, and the CPUs that a container had before a change, ended earlier.
        together = [p for p in placements if p is last or (p.ended or 0) > last.started]
        cpus, topology = CpuSet.union(p.cpus for p in together), specs[last.node].model.topology
        if not cpus <= topology.cpus:  # the machine has been changed since
            continue
        namespace, workload = last.namespace or "", last.workload or ""
        like = by_uid.get(last.pod_uid) or by_kind.get((namespace, workload, len(cpus)))
        yield ObservedPod(
            uid=last.pod_uid,
            namespace=namespace,
            workload=workload,
            request=_cpus_and_memory(like.request) if like else _request_of(together),
            node=last.node,
            placement=score(topology, cpus),
            started=min(placement.started for placement in placements),
            ended=max(ends),
            allowed_nodes=(
                filters.nodes_for(like, last.node) if like else filters.nodes_like(last.node)
            ),
        )


def _request_of(placements: Sequence[Placement]) -> PodRequest:
    return pod_of(
        ContainerRequest(str(number), "app", 1000 * len(placement.cpus))
        for number, placement in enumerate(placements)
    )


def _cpus_and_memory(request: PodRequest) -> PodRequest:
    """The simulated nodes have no devices or huge pages."""
    containers = tuple(replace(c, hugepages=(), devices=()) for c in request.containers)
    return replace(request, containers=containers, devices=())
