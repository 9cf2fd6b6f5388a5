"""What a cluster would gain: its own pods, replayed under each alternative.

Field names of the results are the public JSON keys.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from numafit.kubelet.model import KubeletModel
from numafit.machine.score import Score
from numafit.observe.history import Placement
from numafit.scheduling.report import ClusterReport
from numafit.simulation.observed import Observed, ObservedPod, observe
from numafit.simulation.platforms import Platform
from numafit.simulation.policies import DEFAULT, OURS
from numafit.simulation.run import simulate
from numafit.simulation.scenario import NodeSpec, Scenario
from numafit.simulation.settings import config_changes, settings_to_try

# Settings are screened on a part of each kind of machine, and the best replayed on the whole.
_SCREENING_NODES, _SCREENING_PODS = 24, 600


class Tally(Struct, frozen=True):
    pods: int
    split: int
    split_ratio: float | None  # of those that were placed
    unplaced: int  # they fitted nowhere, or kubelet rejected them


class Alternative(Struct, frozen=True, kw_only=True):
    name: str  # today, default_scheduler, node_choice, steering or kubelet_settings
    simulated: bool
    running: Tally  # of the pinned pods that run now
    nodes_occupied: int  # by those
    with_history: Tally | None  # of those and the ended ones; None if no pod is known to have ended


class SettingsChange(Struct, frozen=True):
    machine: str
    nodes: int
    kubelet: dict[str, Any]  # the KubeletConfiguration keys to set
    cpus_lost: int  # on each node


class Workload(Struct, frozen=True, kw_only=True):
    namespace: str
    workload: str
    pods: int  # running and ended
    split: dict[str, int]  # by the alternative's name
    worst: Score  # of the placements that it really had


class Gains(Struct, frozen=True, kw_only=True):
    time: float
    nodes: int
    nodes_left_out: dict[str, str]  # why, by name
    ended_pods: int
    ended_pods_left_out: int
    history_since: float | None
    alternatives: tuple[Alternative, ...]
    settings: tuple[SettingsChange, ...]
    workloads: tuple[Workload, ...]  # those with a split pod, the worst first


class _Result(NamedTuple):
    node: str
    is_split: bool


Results = Mapping[str, _Result]  # by pod UID, of the pods that were placed


def estimate_gains(
    report: ClusterReport,
    history: Iterable[Placement],
    platform: Platform,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Gains:
    observed = observe(report, history)
    nodes, pods = observed.nodes, observed.pods
    better = _better_models(observed, platform)
    changed = [_with_model(node, better.get(node.model, node.model)) for node in nodes]
    replays = {
        "default_scheduler": (nodes, DEFAULT, False),
        "node_choice": (nodes, OURS, False),
        "steering": (nodes, OURS, True),
        "kubelet_settings": (changed, DEFAULT, False),
    }
    results = {"today": {p.uid: _Result(p.node, p.placement.aligned is False) for p in pods}}
    for done, (name, (specs, policy, steer)) in enumerate(replays.items()):
        on_progress(done / len(replays))
        results[name] = _replay(specs, pods, policy, steer)

    included = {node.name for node in nodes}
    ended = [pod for pod in pods if pod.ended is not None]
    return Gains(
        time=report.time,
        nodes=len(nodes),
        nodes_left_out={
            node.name: node.why_unpredictable or "its pods are unknown"
            for node in report.nodes
            if node.name not in included
        },
        ended_pods=len(ended),
        ended_pods_left_out=observed.ended_left_out,
        history_since=ended[0].started if ended else None,
        alternatives=tuple(_alternative(name, pods, placed) for name, placed in results.items()),
        settings=tuple(_describe_change(nodes, *models) for models in better.items()),
        workloads=_worst_workloads(pods, results),
    )


def _replay(
    nodes: Sequence[NodeSpec], pods: Sequence[ObservedPod], policy: str, steer: bool = False
) -> dict[str, _Result]:
    scenario = Scenario(tuple(nodes), tuple(pod.arrival() for pod in pods))
    return {
        landing.pod: _Result(landing.node, landing.aligned is False)
        for landing in simulate(scenario, policy, steer=steer).placements
        if landing.node and not landing.rejected
    }


def _tally(pods: Sequence[ObservedPod], results: Results) -> Tally:
    placed = [results[pod.uid] for pod in pods if pod.uid in results]
    split = sum(result.is_split for result in placed)
    ratio = round(split / len(placed), 4) if placed else None
    return Tally(len(pods), split, ratio, len(pods) - len(placed))


def _alternative(name: str, pods: Sequence[ObservedPod], results: Results) -> Alternative:
    running = [pod for pod in pods if pod.ended is None]
    return Alternative(
        name=name,
        simulated=name != "today",
        running=_tally(running, results),
        nodes_occupied=len({results[pod.uid].node for pod in running if pod.uid in results}),
        with_history=_tally(pods, results) if len(running) < len(pods) else None,
    )


def _worst_workloads(
    pods: Sequence[ObservedPod], results: Mapping[str, Results]
) -> tuple[Workload, ...]:
    members = defaultdict[tuple[str, str], list[ObservedPod]](list)
    for pod in pods:
        members[pod.namespace, pod.workload].append(pod)
    workloads = [
        Workload(
            namespace=namespace,
            workload=workload,
            pods=len(own),
            split={name: _tally(own, placed).split for name, placed in results.items()},
            worst=max((pod.placement for pod in own), key=lambda placement: placement.badness),
        )
        for (namespace, workload), own in sorted(members.items())
    ]
    workloads.sort(key=lambda w: (w.split["today"], w.worst.badness), reverse=True)
    return tuple(workload for workload in workloads if workload.split["today"])


def _better_models(observed: Observed, platform: Platform) -> dict[KubeletModel, KubeletModel]:
    """For each kind of machine, the settings that suit its pods best, if they differ."""
    occupied = {pod.node for pod in observed.pods}
    kinds = defaultdict[KubeletModel, list[NodeSpec]](list)
    for node in observed.nodes:
        if node.name in occupied:
            kinds[node.model].append(node)
    best = {}
    for model, nodes in kinds.items():
        sample = nodes[:: math.ceil(len(nodes) / _SCREENING_NODES)]
        names = {node.name for node in sample}
        pods = [pod for pod in observed.pods if pod.node in names][-_SCREENING_PODS:]
        best[model] = _best_model(model, sample, pods, platform)
    return {model: better for model, better in best.items() if better != model}


def _best_model(
    present: KubeletModel,
    nodes: Sequence[NodeSpec],
    pods: Sequence[ObservedPod],
    platform: Platform,
) -> KubeletModel:
    def rank(model: KubeletModel) -> tuple[int, int, int, int]:
        """To turn a pod away is worse than to split it."""
        tally = _tally(pods, _replay([_with_model(node, model) for node in nodes], pods, DEFAULT))
        changes = config_changes(present.settings, model.settings)
        return tally.unplaced, tally.split, len(model.reserved), len(changes)

    sizes = Counter(pod.request.exclusive_cpus for pod in pods)
    others = [
        setting.model
        for setting in settings_to_try(present, sizes, may_steer=False)
        if not setting.resized
        and config_changes(present.settings, setting.model.settings).keys() <= platform.accepts
    ]
    return min([present, *others], key=rank)


def _with_model(node: NodeSpec, model: KubeletModel) -> NodeSpec:
    newly_reserved = len(model.reserved) - len(node.model.reserved)
    return replace(node, model=model, millicpus=max(1, node.millicpus - 1000 * newly_reserved))


def _describe_change(
    nodes: Sequence[NodeSpec], present: KubeletModel, better: KubeletModel
) -> SettingsChange:
    topology = present.topology
    return SettingsChange(
        machine=f"{len(topology.cpus)} CPUs, {len(topology.l3)} L3, {len(topology.cpu_nodes)} NUMA",
        nodes=sum(node.model == present for node in nodes),
        kubelet=config_changes(present.settings, better.settings),
        cpus_lost=len(better.reserved) - len(present.reserved),
    )
