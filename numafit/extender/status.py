"""What the status port tells: the cluster, and why a pod went where it did."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from msgspec.structs import replace

from numafit.errors import Notice
from numafit.extender.decide import Decider, Decision
from numafit.extender.ledger import Ledger
from numafit.extender.service import Extender
from numafit.extender.view import ClusterView
from numafit.kube.objects import ClusterPod
from numafit.kube.quantity import counted, format_duration
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.render.json import warning_keys
from numafit.scheduling.explain import judge, situation
from numafit.scheduling.fit import largest_aligned
from numafit.scheduling.in_flight import pinned_cpusets, running_cpus
from numafit.scheduling.report import (
    ClusterReport,
    Demand,
    Explanation,
    Machine,
    NodeReport,
    PodReport,
    SplitPod,
)
from numafit.scheduling.rule import Verdict

_WORST_PODS = 20
_NO_AUTOSCALER = (
    "Only numafit refuses this pod, so no autoscaler will add a node for it: add one yourself,"
    " or keep headroom with low-priority spare pods."
)


async def cluster_report(extender: Extender, brief: bool) -> ClusterReport:
    view = extender.view
    machines: dict[KubeletModel, int] = {}
    nodes, pods, split = [], list[PodReport](), list[SplitPod]()
    async for node in node_reports(view):
        ledger, candidate = view.ledgers[node.name], view.fleet.nodes[node.name]
        here = list(_pod_reports(ledger))
        own = list(_split_pods(ledger, here))
        if candidate.model and candidate.room:
            node = replace(node, largest_aligned=largest_aligned(candidate.model, candidate.room))
        if ledger.state and not ledger.stale and ledger.state.kubelet.cpu_record:
            node = replace(
                node, pinned_pods=sum(bool(pod.cpus) for pod in here), split_pods=len(own)
            )
        if not brief:
            index = machines.setdefault(candidate.model, len(machines)) if candidate.model else None
            memory = candidate.room.memory if candidate.room else None
            node = replace(
                node,
                spec=ledger.node,
                machine=index,
                free_memory=memory.free_bytes() if memory else None,
            )
            pods += here
        nodes.append(node)
        split = sorted(split + own, key=lambda pod: pod.placement.badness, reverse=True)[
            :_WORST_PODS
        ]
    warnings = []
    if problem := extender.api_problem:
        text = f"answering from the last view of the cluster: {problem}"
        warnings.append(Notice("api_server_away", text))
    report = ClusterReport(
        time=round(view.clock(), 3),
        nodes=tuple(nodes),
        strategy=extender.settings.strategy,
        scheduler=extender.settings.scheduler_name,
        is_current=not problem,
        **warning_keys(warnings),
        predictions=dict(view.predictions),
        reservations=sum(flight.reserved for flight in view.flights()),
        waiting=len(extender.decider.waiting),
        worst_pods=tuple(split),
    )
    if brief:
        return report
    told = {pod.pod.uid for pod in pods}
    pods += [PodReport(pod, pod.node) for uid, pod in view.pods.items() if uid not in told]
    demand = tuple(Demand(size, cpus) for size, cpus in view.fleet.demand().items())
    return replace(
        report, machines=tuple(map(Machine.of, machines)), demand=demand, pods=tuple(pods)
    )


async def node_reports(view: ClusterView) -> AsyncIterator[NodeReport]:
    """The figures that are cheap to come by."""
    for name in sorted(view.ledgers):
        await asyncio.sleep(0)  # a large cluster takes a while, and pods are being scheduled
        if (node := view.fleet.nodes.get(name)) is None:
            continue
        ledger, model, room = view.ledgers[name], node.model, node.room
        yield NodeReport(
            name=name,
            why_unpredictable=node.why_unpredictable,
            distrusted=ledger.distrusted,
            approximate=model.standing_doubts if model else (),
            age_seconds=ledger.heard and round(view.clock() - ledger.heard, 1),
            free=score(model.topology, room.cpus) if model and room else None,
            in_flight=len(ledger.flights),
            usage=ledger.state.usage if ledger.state and not ledger.stale else None,
        )


def explain(decider: Decider, pod: ClusterPod) -> Explanation:
    view = decider.view
    node, decision = view.node_of(pod), decider.decisions.get(pod.uid)
    as_of = "decision" if decision else "now"
    decision = decision or _as_of_now(decider, pod)
    verdicts = judge(decision.situation, decision.ask)
    if node is None:
        verdicts = [_with_veto(decider, pod, decision.ask.require, verdict) for verdict in verdicts]
    ledger, placement = view.ledgers.get(node or ""), None
    if (
        ledger
        and ledger.state
        and (cpus := running_cpus(pod.request, ledger.entries.get(pod.uid, {})))
    ):
        placement = score(ledger.state.topology, cpus)
    return Explanation(
        pod=pod.label,
        node=node,
        placement=placement,
        require=decision.ask.require,
        as_of=as_of,
        offered=decision.offered,
        nodes=tuple(verdicts),
        notes=tuple(_notes(decider, pod, node, as_of, verdicts)),
    )


def _pod_reports(ledger: Ledger) -> Iterator[PodReport]:
    predictions = ledger.replayed()
    usage = ledger.state.pod_usage if ledger.state and not ledger.stale else {}
    for pod in ledger.occupants():
        prediction = predictions.get(pod.uid)
        cpusets = pinned_cpusets(prediction) if prediction else ledger.entries.get(pod.uid, {})
        cpus, held = running_cpus(pod.request, cpusets) or None, CpuSet.union(cpusets.values())
        yield PodReport(pod, ledger.name, cpus, held, pod.uid in ledger.flights, usage.get(pod.uid))


def _split_pods(ledger: Ledger, pods: list[PodReport]) -> Iterator[SplitPod]:
    for told in pods if ledger.state and not ledger.stale else ():
        if ledger.state and told.cpus and not told.in_flight:
            placement = score(ledger.state.topology, told.cpus)
            if placement.aligned is False:
                yield SplitPod(told.pod.label, ledger.name, placement)


def _as_of_now(decider: Decider, pod: ClusterPod) -> Decision:
    def has_room(ledger: Ledger) -> bool:
        if ledger.node is None or not ledger.node.accepts(pod):
            return False
        millicpus, memory = ledger.spare(ledger.node)
        return pod.request.millicpus <= millicpus and pod.request.memory_bytes <= memory

    waiting = decider.waiting.get(pod.uid)
    offered = waiting.offered if waiting else None
    offered = offered or frozenset(
        n for n, ledger in decider.view.ledgers.items() if has_room(ledger)
    )
    ask = decider.ask(pod, offered)
    return Decision(ask, situation(decider.view.fleet, ask, offered, None), len(offered))


def _with_veto(decider: Decider, pod: ClusterPod, require: str | None, verdict: Verdict) -> Verdict:
    reason = pod.bad_annotation or verdict.refused or decider.veto(pod, require, verdict.node)
    return replace(verdict, refused=reason)


def _notes(
    decider: Decider, pod: ClusterPod, node: str | None, as_of: str, verdicts: list[Verdict]
) -> Iterator[str]:
    request, now = pod.request, decider.view.clock()
    if not request.exclusive_cpus:
        reason = request.why_not_pinned(request.containers[-1])
        yield f"It is not pinned ({reason}), so numafit only advises on the best fit."
        return
    if node and as_of == "now":
        yield "Its decision is forgotten, or was not ours: the table is for a like pod placed now."
    possible = [verdict for verdict in verdicts if not verdict.refused]
    predicted = [verdict.placement for verdict in verdicts if verdict.placement]
    if predicted and not any(placement.aligned for placement in predicted):
        level = "NUMA nodes" if all(p.excess[0] for p in predicted) else "L3 caches"
        cpus = counted(request.exclusive_cpus, "CPU")
        yield f"On every node with room, kubelet would split {cpus} across {level}."
    if node is None and not verdicts:
        yield "No node passes the scheduler's own filters."
    elif node is None and not possible:
        yield _NO_AUTOSCALER
        if pod.requirement(now) and pod.wait_seconds is not None:
            left = format_duration(pod.created + pod.wait_seconds - now)
            yield f"Its requirement lapses in {left}."
