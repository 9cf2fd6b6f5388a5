"""What only the extender can tell: its own figures, and why a pod went where it did."""

from collections.abc import Iterator

from msgspec.structs import replace

from numafit.cluster import status
from numafit.cluster.assignments import devices_of, memory_nodes_of
from numafit.cluster.node import MirroredNode
from numafit.cluster.rejection import rejection_of
from numafit.extender.decide import Decider
from numafit.extender.reservations import Reservations, Stage
from numafit.extender.service import Extender
from numafit.kube.objects import ClusterPod
from numafit.kube.quantity import counted, format_duration
from numafit.kube.request import simple_pod
from numafit.kubelet.rejection import is_rejection
from numafit.machine.score import score
from numafit.scheduling.choice import choose
from numafit.scheduling.explain import Decision, Verdict, judge
from numafit.scheduling.in_flight import running_cpus
from numafit.scheduling.report import ClusterReport, Demand, Explanation, Rejection, Steering

_NO_AUTOSCALER = (
    "Only numafit refuses this pod, so no autoscaler will add a node for it: add one yourself,"
    " or keep headroom with low-priority spare pods."
)


async def cluster_report(extender: Extender, query: status.ClusterQuery) -> ClusterReport:
    settings, reservations = extender.settings, extender.reservations
    problem = extender.follower.api_problem
    report = await status.cluster_report(
        extender.mirror, problem, query, reservations.view, settings.scheduler_name
    )
    demand = () if query.brief else reservations.fleet.demand.items()
    return replace(
        report,
        strategy=settings.strategy,
        predictions=dict(extender.predictions.outcomes),
        reservations=count_reserved(reservations),
        unattended=extender.unattended_pods(),
        steering=steering(extender),
        gangs=tuple(extender.decider.gangs.reports()),
        demand=tuple(Demand(simple_pod(size * 1000), cpus) for size, cpus in demand),
    )


def steering(extender: Extender) -> Steering | None:
    spacers, largest = extender.spacers, extender.settings.max_spacer
    if not largest:
        return None
    return Steering(spacers.namespace, spacers.priority_class, largest, spacers.problem)


def count_reserved(reservations: Reservations) -> int:
    return sum(each.stage is not Stage.NOMINATED for each in reservations.by_pod.values())


def explain(decider: Decider, pod: ClusterPod) -> Explanation:
    name, decision = decider.reservations.node_of(pod), decider.decisions.get(pod.uid)
    as_of = "decision" if decision else "now"
    decision = decision or _as_of_now(decider, pod)
    require, verdicts = decision.ranking.pod.require, judge(decision)
    if name is None:
        verdicts = [_with_veto(decider, pod, require, verdict) for verdict in verdicts]

    node, placement = decider.mirror.nodes.get(name or ""), None
    rejection, notes = None, _notes(decider, pod, name, as_of, verdicts)
    if pod.has_ended and is_rejection(pod.status_reason):
        rejection = decider.mirror.rejections.get(pod.uid) or rejection_of(pod, node, "now")
        notes = _rejection_notes(rejection, pod, node, as_of)
    # The entries of a rejected pod's first containers linger in kubelet's records.
    agent = node.agent if node and not rejection else None
    if node and agent and (cpus := running_cpus(pod.request, node.entries.get(pod.uid, {}))):
        placement = score(agent.topology, cpus)
    return Explanation(
        pod=pod.label,
        node=name,
        placement=placement,
        require=require,
        as_of=as_of,
        offered=decision.offered,
        nodes=tuple(verdicts),
        notes=tuple(notes),
        spacers=(pod.spacer_cpus,) if pod.node and pod.spacer_cpus else (),
        gang=decider.gangs.report_of(pod),
        rejection=rejection,
        memory_nodes=memory_nodes_of(agent.kubelet, pod) if agent else {},
        devices=devices_of(agent.kubelet, pod) if agent else (),
    )


def _as_of_now(decider: Decider, pod: ClusterPod) -> Decision:
    fleet, waiting = decider.reservations.fleet, decider.waiting.by_pod.get(pod.uid)
    offered = waiting and waiting.offered
    if not offered:
        specs = (node.spec for node in decider.mirror.nodes.values())
        accepting = (spec.name for spec in specs if spec and spec.accepts(pod))
        offered = frozenset(name for name in accepting if fleet.nodes[name].fits(pod.request))
    return Decision.of(fleet, choose(fleet, decider.pending(pod, offered), offered), offered)


def _with_veto(decider: Decider, pod: ClusterPod, require: str | None, verdict: Verdict) -> Verdict:
    reason = decider.why_unjudged(pod) or verdict.refused
    return replace(verdict, refused=reason or decider.veto(pod, require, verdict.node))


def _rejection_notes(
    rejection: Rejection, pod: ClusterPod, node: MirroredNode | None, as_of: str
) -> Iterator[str]:
    if rejection.resource is None:
        yield f"numafit cannot tell which resource was short: {_why_not_reproduced(pod, node)}."
    elif rejection.as_of == "now":
        yield "The rejection is older than this extender, so the cause is from the node as it is."
    if as_of == "now" and pod.scheduler == "default-scheduler":
        yield "numafit did not choose its node, and kube-scheduler alone ignores NUMA nodes."
    yield "A rejected pod stays Failed. Its controller, if it has one, makes another."


def _why_not_reproduced(pod: ClusterPod, node: MirroredNode | None) -> str:
    if node is None or node.spec is None:
        return "its node is gone"
    if problem := node.why_unpredictable():
        return f"its node cannot be predicted, as {problem}"
    prediction = node.recorded_state(node.spec).admit(pod.request).prediction
    if prediction and prediction.approximate:
        return "; ".join(prediction.approximate)
    return "the node's pods may have changed since"


def _notes(
    decider: Decider, pod: ClusterPod, node: str | None, as_of: str, verdicts: list[Verdict]
) -> Iterator[str]:
    request, now = pod.request, decider.mirror.clock()
    if gang := decider.gangs.report_of(pod):
        yield f"Its gang {gang.name} has {gang.members} of {gang.size} members: {gang.message}."
        yield "The table is for this member alone."
        return
    if not decider.reservations.fleet.needs_prediction(request):
        reason = request.why_not_pinned(request.containers[-1])
        yield f"It is not pinned ({reason}), so numafit only advises on the best fit."
        return
    if node and as_of == "now":
        cause = "Its decision is forgotten, or was not ours"
        if decider.gangs.gang_of(pod):
            cause = "It was placed with its gang"
        yield f"{cause}: the table is for a like pod placed now."

    predicted = [verdict.placement for verdict in verdicts if verdict.placement]
    if predicted and not any(placement.aligned for placement in predicted):
        level = "NUMA nodes" if all(p.excess[0] for p in predicted) else "L3 caches"
        cpus = counted(request.exclusive_cpus, "CPU")
        yield f"On every node with room, kubelet would split {cpus} across {level}."
        if not decider.steers:
            yield "Steering (scheduler.steer=true) can often align what no choice of node can."
    if node is None and not verdicts:
        yield "No node passes the scheduler's own filters."
    elif node is None and all(verdict.refused for verdict in verdicts):
        yield _NO_AUTOSCALER
        if pod.requirement(now) and pod.wait_seconds is not None:
            left = format_duration(pod.created + pod.wait_seconds - now)
            yield f"Its requirement lapses in {left}."
