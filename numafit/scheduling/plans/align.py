"""The best next move for a split pod.

Kubelet hands out its lowest free CPUs, so one small hole can keep a whole node from aligning
anything, and the order of moves decides how many pods can be helped. Each step takes the move that
leaves the most aligned room for the pods still split. On `milan`, going worst first instead
aligns only a fifth of them.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from numafit.kube.request import PodRequest
from numafit.kube.resources import Resources
from numafit.kube.spacer import SPACER_MEMORY_BYTES
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.machine.score import Score
from numafit.scheduling.fit import fit_by_cpus, pinned_part
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.plans.trial import Landing, TrialCluster, TrialNode
from numafit.scheduling.preferences import has_preferences
from numafit.scheduling.report import PodReport

_DEPTH = 3  # pods of one size in a row, each worth half of the one before

_Wanted = frozenset[tuple[PodRequest, int]]  # sizes, and how many of each up to _DEPTH


class SplitPod(NamedTuple):
    shown: PodReport
    placement: Score


def split_pods(cluster: TrialCluster) -> Iterator[SplitPod]:
    for node in cluster.nodes.values():
        for shown in node.pods:
            if (placement := node.placement(shown)) and placement.aligned is False:
                yield SplitPod(shown, placement)


def best_landing(
    cluster: TrialCluster, movable: list[SplitPod], min_gain: float, overload: float
) -> Landing | None:
    """One that is aligned; or else one that is less split and opens aligned room for others."""

    def is_worthwhile(landing: Landing | None, old: Score) -> bool:
        if not (landing and landing.is_certain and (new := landing.placement)):
            return False
        gain = sum(old.badness[2:]) - sum(new.badness[2:])
        has_headroom = (landing.node.load or 0) <= overload
        return has_headroom and new.excess < old.excess and gain >= min_gain - 1e-9

    counts = Counter(pinned_part(split.shown.pod.request) for split in split_pods(cluster))
    wanted = frozenset((size, min(count, _DEPTH)) for size, count in counts.items())
    landings: dict[object, Landing | None] = {}
    ranked = []
    for split in movable:
        if (likeness := _likeness(cluster, split.shown)) not in landings:
            landings[likeness] = cluster.landing(split.shown)
        landing = landings[likeness]
        if landing and is_worthwhile(landing, split.placement):
            gained = _worth_gained(cluster, split.shown, landing, wanted)
            is_split = not landing.splits_nothing
            if gained > 0 or not is_split:
                ranked.append(((is_split, -gained, split.shown.pod.label), split))

    # The ranking may rest on a like pod's landing. A move needs the pod's own.
    for _, split in sorted(ranked, key=lambda pair: pair[0]):
        if is_worthwhile(landing := cluster.landing(split.shown), split.placement):
            return landing
    return None


def _likeness(cluster: TrialCluster, shown: PodReport) -> object:
    """Pods that are alike would land equally well."""
    pod, usage = shown.pod, shown.usage
    uses_more = usage and usage.cpus * 1000 > pod.request.millicpus
    minds_others = has_preferences(pod) or cluster.filters.barred_domains(pod)
    if uses_more or minds_others or pod.is_replaced_after_it_ends:
        return pod.uid
    return pod.request, pod.require, cluster.filters.eligible_nodes(pod)


def _worth_gained(
    cluster: TrialCluster, old: PodReport, landing: Landing, wanted: _Wanted
) -> float:
    source, target = cluster.node_of(old), cluster.nodes[landing.node.spec.name]
    if source is target:
        return _worth(source, wanted, old.held, landing.new.held) - _worth(source, wanted)
    freed = _worth(source, wanted, old.held) - _worth(source, wanted)
    return freed + _worth(target, wanted, taken=landing.new.held) - _worth(target, wanted)


def _worth(
    node: TrialNode, wanted: _Wanted, freed: CpuSet = NO_CPUS, taken: CpuSet = NO_CPUS
) -> float:
    state = node.state
    if not (state.model and state.free and state.is_open):
        return 0
    return _worth_of(state.model, (state.free.cpus | freed) - taken, state.max_spacer, wanted)


@lru_cache(maxsize=1 << 16)
def _worth_of(model: KubeletModel, free: CpuSet, max_spacer: int, wanted: _Wanted) -> float:
    """By its CPUs alone, so that like nodes share the answer."""
    resources = Resources(len(free) * 1000, SPACER_MEMORY_BYTES)
    node = NodeState(
        name="",
        allocatable=resources,
        unrequested=resources,
        model=model.by_cpus_alone,
        free=FreeResources(free),
        max_spacer=max_spacer,
    )
    worth = 0.0
    for size, count in wanted:
        state = node
        for depth in range(count):
            fit = fit_by_cpus(state, size)
            if not (fit.alignment and fit.alignment.is_aligned):
                break
            worth += 0.5**depth
            state = state.admit(size, fit.spacer).node
    return worth
