"""What a node offers the next pod that comes, of any workload."""

from msgspec import Struct

from numafit.kube.objects import ClusterNode
from numafit.kube.request import simple_pod
from numafit.machine.score import Score, score
from numafit.scheduling.fit import fit_of
from numafit.scheduling.node_state import NodeState

_SOME_MEMORY = 1 << 20  # a pinned pod must ask for some


class NextPod(Struct, frozen=True):
    """With neither `refused` nor `placement`, it could go there but its CPUs are unknown."""

    refused: str | None = None
    placement: Score | None = None
    spacers: tuple[int, ...] = ()  # their CPUs


def why_unschedulable(node: ClusterNode, state: NodeState, tolerate: bool) -> str | None:
    """Why kube-scheduler would send no pod here, however small."""
    if node.cordoned:
        return "cordoned"
    if not node.ready:
        return "not ready"
    if not tolerate and any(taint.effect != "PreferNoSchedule" for taint in node.taints):
        return "tainted"
    if state.pod_slots <= 0:
        return "too many pods"
    if state.unrequested.memory < _SOME_MEMORY:
        return "no memory left"
    return None


def next_pod(state: NodeState, cpus: int) -> NextPod:
    pod = simple_pod(cpus * 1000, _SOME_MEMORY)
    if not state.fits(pod):
        return NextPod("too little unrequested CPU")
    fit = fit_of(state, pod)
    if fit.alignment is None:
        return NextPod("kubelet would reject it")
    prediction = state.admit(pod, fit.spacer).prediction
    if state.model is None or prediction is None or not prediction.cpus:
        return NextPod()
    spacers = (fit.spacer,) if fit.spacer else ()
    return NextPod(None, score(state.model.topology, prediction.cpus), spacers)
