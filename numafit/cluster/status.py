"""`/v1/cluster`, as far as the mirror can tell it. The extender adds what only it knows."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from numafit.cluster.mirror import Mirror
from numafit.cluster.node import MirroredNode, Replay
from numafit.errors import Notice
from numafit.kube.objects import ClusterPod
from numafit.kubelet.free import Allocation, allocations_from_records
from numafit.kubelet.model import KubeletModel
from numafit.machine.score import score
from numafit.render.json import warning_keys
from numafit.scheduling.fit import largest_aligned
from numafit.scheduling.in_flight import running_cpus
from numafit.scheduling.report import ClusterReport, Machine, NodeReport, PodReport, SplitPod

_WORST_PODS = 20


class NodeView(NamedTuple):
    node: MirroredNode
    replay: Replay
    reserved: Sequence[ClusterPod] = ()  # given this node by the extender, and not yet bound


Viewer = Callable[[MirroredNode], NodeView | None]


def unreserved(node: MirroredNode) -> NodeView | None:
    """A node as it is without an extender."""
    return NodeView(node, node.replay(node.spec)) if node.spec else None


async def cluster_report(
    mirror: Mirror, api_problem: str | None, brief: bool, viewer: Viewer = unreserved
) -> ClusterReport:
    machines: dict[KubeletModel, int] = {}
    nodes, pods, worst = [], list[PodReport](), list[SplitPod]()
    async for view in node_views(mirror, viewer):
        state, agent = view.replay.state, view.node.current
        report, here = node_report(view, mirror.clock()), list(_pod_reports(view))
        split = list(_split_pods(view.node, here))
        if state.free:
            report = replace(report, largest_aligned=largest_aligned(state))
        if agent and agent.kubelet.cpu_record:
            pinned = sum(bool(pod.cpus) for pod in here)
            report = replace(report, pinned_pods=pinned, split_pods=len(split))
        if not brief:
            index = machines.setdefault(state.model, len(machines)) if state.model else None
            report = _with_details(report, view, index)
            pods += here
        nodes.append(report)
        worst = sorted(worst + split, key=lambda pod: pod.placement.badness, reverse=True)
        del worst[_WORST_PODS:]

    away = f"answering from the last view of the cluster: {api_problem}"
    cluster = ClusterReport(
        time=round(mirror.clock(), 3),
        nodes=tuple(nodes),
        is_current=not api_problem,
        worst_pods=tuple(worst),
        **warning_keys([Notice("api_server_away", away)] if api_problem else []),
    )
    if brief:
        return cluster
    on_nodes = {pod.pod.uid for pod in pods}
    pods += [PodReport(pod, pod.node) for uid, pod in mirror.pods.items() if uid not in on_nodes]
    return replace(
        cluster,
        machines=tuple(map(Machine.of, machines)),
        services=tuple(s for space in mirror.services for s in mirror.services_in(space)),
        pods=tuple(pods),
    )


async def node_views(mirror: Mirror, viewer: Viewer = unreserved) -> AsyncIterator[NodeView]:
    for name in sorted(mirror.nodes):
        await asyncio.sleep(0)  # a large cluster takes a while, and pods are being scheduled
        if name in mirror.nodes and (view := viewer(mirror.nodes[name])):
            yield view


def node_report(view: NodeView, now: float) -> NodeReport:
    """The figures that are cheap to come by."""
    node, state = view.node, view.replay.state
    model, free = state.model, state.free
    return NodeReport(
        name=node.name,
        why_unpredictable=state.why_unpredictable,
        distrusted=node.trust.is_lost,
        approximate=model.standing_doubts if model else (),
        age_seconds=node.heard and round(now - node.heard, 1),
        free=score(model.topology, free.cpus) if model and free else None,
        in_flight=len(node.in_flight) + len(view.reserved),
        usage=node.current.usage if node.current else None,
    )


def _with_details(report: NodeReport, view: NodeView, machine: int | None) -> NodeReport:
    state = view.replay.state
    free = state.free
    return replace(
        report,
        spec=view.node.spec,
        machine=machine,
        free_memory=free.memory.free_bytes() if free and free.memory else None,
        free_resources=free if free and (free.memory or free.devices) else None,
        max_spacer=state.max_spacer,
    )


def _pod_reports(view: NodeView) -> Iterator[PodReport]:
    node, recorded = view.node, dict[str, Allocation]()
    if node.agent:
        kubelet = node.agent.kubelet
        recorded = allocations_from_records(
            kubelet.cpu_record, kubelet.memory_record, kubelet.device_record
        )
    usage = node.current.pod_usage if node.current else {}
    for pod in (*node.pods.values(), *view.reserved):
        if prediction := view.replay.predictions.get(pod.uid):
            cpus, allocation = prediction.cpus, prediction.allocation
        else:
            cpus = running_cpus(pod.request, node.entries.get(pod.uid, {}))
            allocation = recorded.get(pod.uid, Allocation())
        yield PodReport(
            pod,
            node.name,
            cpus or None,
            allocation.cpus,
            in_flight=pod.uid in node.in_flight or pod.uid not in node.pods,
            usage=usage.get(pod.uid),
            allocation=allocation if allocation.memory or allocation.devices else None,
        )


def _split_pods(node: MirroredNode, pods: list[PodReport]) -> Iterator[SplitPod]:
    if node.current is None:
        return
    for report in pods:
        if report.cpus and not report.in_flight:
            placement = score(node.current.topology, report.cpus)
            if placement.aligned is False:
                yield SplitPod(report.pod.label, node.name, placement)
