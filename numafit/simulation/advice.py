"""Ranking settings by simulating the same pods under each."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from numafit.kube.request import simple_pod
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.kubelet.reserved import allocatable_millicpus
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import NO_CPUS
from numafit.simulation.cluster import empty_node
from numafit.simulation.policies import DEFAULT
from numafit.simulation.results import Summary
from numafit.simulation.run import simulate
from numafit.simulation.scenario import AddPod, NodeSpec, Scenario
from numafit.simulation.settings import Setting, config_changes, settings_to_try
from numafit.simulation.workload import Arrival, arrivals

# Every setting is screened on a short stream, and the best are tried again on a longer one.
_SCREENING_PODS, _FINAL_PODS, _FINALISTS = 300, 1500, 6
_SEED = 0
_CLOSE_ENOUGH = 0.01  # settings whose shares differ by less are ranked by what they cost


class Advice(Struct, frozen=True, kw_only=True):
    """Field names are the public JSON keys. Ratios are simulated."""

    kubelet: dict[str, Any]  # the KubeletConfiguration keys to set
    filler_cpus: int
    resize: dict[int, int]
    split_ratio: float | None
    rejected_ratio: float
    unplaced_ratio: float
    cpus_lost: float  # on each node: more reserved, the filler, and what larger pods add
    default_scheduler_split_ratio: float | None
    first_pods: list[str]  # the CPUs of the commonest size, as an empty node fills

    @property
    def rank(self) -> tuple[int, float, int, float]:
        failed = (self.split_ratio or 0) + self.rejected_ratio + self.unplaced_ratio
        changes = len(self.kubelet) + bool(self.filler_cpus) + bool(self.resize)
        return int(failed / _CLOSE_ENOUGH), self.cpus_lost, changes, failed


class Trial(Struct, frozen=True):
    now: KubeletModel
    configured: KubeletSettings  # differs from the model's where pinning is still off
    sizes: Mapping[int, float]
    nodes: int
    load: float
    policy: str
    platform: str | None = None


def advise(
    trial: Trial, on_progress: Callable[[float], None] = lambda _: None
) -> tuple[Advice, list[Advice]]:
    """The present setting, and the best ones in order."""
    settings = list(settings_to_try(trial.now, trial.sizes, trial.platform))
    capacity = len(trial.now.topology.cpus - trial.now.reserved)
    busy = trial.load * trial.nodes * capacity
    # Enough pods to fill the cluster and turn it over, however small they are.
    mean_size = sum(s * w for s, w in trial.sizes.items()) / sum(trial.sizes.values())
    screening = min(max(_SCREENING_PODS, round(2 * busy / mean_size)), _FINAL_PODS)
    stream = list(
        arrivals(random.Random(_SEED), trial.sizes, busy, max(_FINAL_PODS, 2 * screening))
    )
    total, done = len(settings) * screening + (_FINALISTS + 1) * len(stream), 0

    def tried(setting: Setting, pods: Sequence[Arrival]) -> Advice:
        nonlocal done
        on_progress((done := done + len(pods)) / total)
        return _try(trial, setting, pods, with_default=len(pods) > screening)

    present, *others = settings
    others.sort(key=lambda setting: tried(setting, stream[:screening]).rank)
    results = [tried(setting, stream) for setting in (present, *others[:_FINALISTS])]
    return results[0], sorted(results, key=lambda advice: advice.rank)


def _try(trial: Trial, setting: Setting, stream: Sequence[Arrival], with_default: bool) -> Advice:
    model, resize = setting.model, dict(setting.resized)
    allocatable = allocatable_millicpus(model.topology, model.settings)
    nodes = [
        NodeSpec(f"n{n}", model, allocatable, 1, setting.filler_cpus) for n in range(trial.nodes)
    ]
    pods = tuple(
        AddPod(pod.at, str(n), simple_pod(resize.get(pod.cpus, pod.cpus) * 1000), pod.runs_for)
        for n, pod in enumerate(stream)
    )

    def under(policy: str) -> Summary:
        return simulate(Scenario(tuple(nodes), pods), policy).summary

    summary = under(trial.policy)
    asked = sum(size * weight for size, weight in trial.sizes.items())
    growth = sum((resize.get(s, s) - s) * weight for s, weight in trial.sizes.items()) / asked
    set_aside = len(model.reserved) - len(trial.now.reserved) + setting.filler_cpus
    commonest = max(trial.sizes, key=trial.sizes.__getitem__)
    return Advice(
        kubelet=config_changes(trial.configured, model.settings),
        filler_cpus=setting.filler_cpus,
        resize=resize,
        split_ratio=summary.split_ratio,
        rejected_ratio=round(summary.rejected / summary.pods, 4),
        unplaced_ratio=round(summary.unplaced / summary.pods, 4),
        cpus_lost=round(set_aside + growth * trial.load * allocatable / 1000, 1),
        default_scheduler_split_ratio=under(DEFAULT).split_ratio if with_default else None,
        first_pods=_first_pods(nodes[0], resize.get(commonest, commonest)),
    )


def _first_pods(spec: NodeSpec, size: int) -> list[str]:
    room, pods = empty_node(spec).free or FreeResources(NO_CPUS), list[str]()
    while len(pods) < 4 and (next_pod := predict(spec.model, room, simple_pod(size * 1000))).cpus:
        room = next_pod.free
        pods.append(str(next_pod.cpus))
    return pods
