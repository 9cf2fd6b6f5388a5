"""The simulated nodes and the pods on them."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from numafit.kube.resources import Resources
from numafit.kube.usage import MEAN_SECONDS
from numafit.kubelet.admission import Prediction
from numafit.kubelet.free import Allocation, FreeResources
from numafit.scheduling.node_state import NodeState
from numafit.simulation.scenario import AddPod, NodeSpec


@dataclass(slots=True)
class SimulatedPod:
    spec: AddPod
    loads: list[tuple[float, float]]  # since when, and how much
    node: "SimulatedNode | None" = None
    allocation: Allocation = field(default_factory=Allocation)

    @property
    def can_burst(self) -> bool:
        return self.spec.limit_millicpus > self.spec.request.millicpus

    def mean_millicpus(self, now: float) -> int:
        start = max(self.loads[0][0], now - MEAN_SECONDS)
        ends = [since for since, _ in self.loads[1:]] + [now]
        work = 0.0
        for (since, load), end in zip(self.loads, ends, strict=True):
            work += load * max(0, end - max(since, start))
        mean = work / (now - start) if now > start else self.loads[-1][1]
        return round(mean * max(self.spec.limit_millicpus, self.spec.request.millicpus))


def empty_node(spec: NodeSpec, max_spacer: int = 0) -> NodeState:
    devices = tuple((pool.resource, sum(pool.total)) for pool in spec.devices)
    allocatable = Resources(spec.millicpus, spec.memory_bytes, devices, spec.hugepages)
    model = spec.model
    node = NodeState(name=spec.name, allocatable=allocatable, unrequested=allocatable)
    if model.pins:
        free = FreeResources(model.topology.cpus - model.reserved, spec.numa_memory, spec.devices)
        node = replace(node, model=model, free=free, max_spacer=max_spacer)
    return node


@dataclass(slots=True)
class SimulatedNode:
    spec: NodeSpec
    state: NodeState
    pods: dict[str, SimulatedPod] = field(default_factory=dict)

    def admit(self, pod: SimulatedPod, spacer: int) -> Prediction | None:
        admitted = self.state.admit(pod.spec.request, spacer).settled()
        if not (admitted.prediction and admitted.prediction.rejected):
            pod.node, pod.allocation = self, admitted.allocation
            self.pods[pod.spec.pod], self.state = pod, admitted.node
        return admitted.prediction

    def release(self, pod: SimulatedPod) -> None:
        del self.pods[pod.spec.pod]
        self.state, pod.node = self.state.release(pod.spec.request, pod.allocation), None

    def with_mean_use(self, now: float) -> NodeState:
        used = sum(pod.mean_millicpus(now) for pod in self.pods.values())
        return replace(self.state, used=Resources(used))
