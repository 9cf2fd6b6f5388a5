"""Pods that kubelet has yet to admit: whether their order matters, and what they get."""

from collections.abc import Callable, Mapping, Sequence

from numafit.kube.request import PodRequest
from numafit.kubelet.admission import Prediction
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.fit import fit_of
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.refusals import why_refused

# A pod in flight, and the alignment that it requires.
Requirement = tuple[PodRequest, str | None]
Cpusets = Mapping[str, CpuSet]

_OVERTAKEN = 4  # how many of the pods before it a new one is imagined to overtake


def order_matters(
    model: KubeletModel | None,
    before: Callable[[], NodeState],
    earlier: Sequence[Requirement],
    new: Requirement,
) -> bool:
    """Whether the new pod arriving early would get a pod rejected, or break a requirement.

    `before` gives the node as it stands before the earlier pods, and is seldom needed.
    """
    if not earlier or model is None:
        return False
    is_choosy = any(require or len(pod.size.containers) > 1 for pod, require in (*earlier, new))
    if not (is_choosy or model.has_affinity):
        return False
    node = before()
    for pod, _ in earlier[:-_OVERTAKEN]:
        node = node.admit(pod).node
    recent = earlier[-_OVERTAKEN:]
    expected = _failures(node, [*recent, new])
    orders = ([*recent[:place], new, *recent[place:]] for place in range(len(recent)))
    return any(_failures(node, order) > expected for order in orders)


def _failures(node: NodeState, pods: Sequence[Requirement]) -> int:
    failures = 0
    for pod, require in pods:
        failures += why_refused(fit_of(node, pod), require) is not None
        node = node.admit(pod).node
    return failures


def pinned_cpusets(prediction: Prediction) -> dict[str, CpuSet]:
    return {name: cpus for name, cpus in prediction.containers.items() if cpus}


def running_cpus(pod: PodRequest, cpusets: Cpusets) -> CpuSet:
    """What is scored: the CPUs of its sidecars and app containers."""
    names = (c.name for c in pod.containers if c.kind != "init" and c.name in cpusets)
    return CpuSet.union(cpusets[name] for name in names)
