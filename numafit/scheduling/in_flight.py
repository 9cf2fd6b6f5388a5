"""Pods that kubelet has yet to admit: replaying them, and checking what then happened."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations

from numafit.kube.request import PodRequest
from numafit.kubelet.admission import Prediction, predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.fit import fit_of, size_of

# A pod in flight, and the alignment that it requires.
Flying = tuple[PodRequest, str | None]
Cpusets = Mapping[str, CpuSet]

_OVERTAKEN = 4  # how many of the pods before it a new one is imagined to overtake
_MOST_UNCERTAIN = 6


def replay(
    model: KubeletModel, room: FreeResources, pods: Sequence[PodRequest]
) -> list[Prediction]:
    predictions = []
    for pod in pods:
        step = _on_cpus(model, room.cpus, pod) if room.memory is None else predict(model, room, pod)
        predictions.append(step)
        room = step.free
    return predictions


@lru_cache(maxsize=4096)
def _on_cpus(model: KubeletModel, free: CpuSet, pod: PodRequest) -> Prediction:
    """In a burst, each new pod has all those before it replayed again."""
    return predict(model, FreeResources(free), pod)


def order_matters(
    model: KubeletModel, room: FreeResources, earlier: Sequence[Flying], new: Flying
) -> bool:
    """Whether the new pod arriving early would get a pod rejected, or break a requirement."""
    pods = [*earlier, new]
    is_choosy = model.has_affinity or any(
        require or len(p.size.containers) > 1 for p, require in pods
    )
    if not earlier or not is_choosy:
        return False
    start = max(0, len(earlier) - _OVERTAKEN)
    if start:
        room = replay(model, room, [pod for pod, _ in earlier[:start]])[-1].free
    recent = list(earlier[start:])
    expected = _failures(model, room, [*recent, new])
    orders = ([*recent[:place], new, *recent[place:]] for place in range(len(recent)))
    return any(_failures(model, room, order) > expected for order in orders)


def _failures(model: KubeletModel, room: FreeResources, pods: Sequence[Flying]) -> int:
    failures = 0
    for pod, require in pods:
        seen = fit_of(model, room, size_of(pod, model.aligns_memory))
        failures += seen.tier is None or not seen.tier.meets(require)
        room = seen.after or room
    return failures


def pinned_cpusets(prediction: Prediction) -> dict[str, CpuSet]:
    return {name: cpus for name, cpus in prediction.containers.items() if cpus}


def running_cpus(pod: PodRequest, cpusets: Cpusets) -> CpuSet:
    """What is scored: the CPUs of its sidecars and app containers."""
    names = (c.name for c in pod.containers if c.kind != "init" and c.name in cpusets)
    return CpuSet.union(cpusets[name] for name in names)


def model_holds(
    model: KubeletModel, free: CpuSet, pod: PodRequest, got: Cpusets, uncertain: Sequence[CpuSet]
) -> bool | None:
    """Whether some state that kubelet may have met explains the CPUs that it gave.

    `free` is what is free now. Each of `uncertain` belongs to a pod that came or went at about the
    same time, and so may have been free or held. None if there are too many to try.
    """
    if len(uncertain) > _MOST_UNCERTAIN:
        return None
    own, widest = CpuSet.union(got.values()), free | CpuSet.union(uncertain)
    return any(
        pinned_cpusets(predict(model, FreeResources(widest - CpuSet.union(held) | own), pod)) == got
        for count in range(len(uncertain) + 1)
        for held in combinations(uncertain, count)
    )
