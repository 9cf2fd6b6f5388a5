"""The simulated nodes and the pods on them."""

from dataclasses import dataclass, field

from numafit.kube.request import PodRequest, simple_pod
from numafit.kube.usage import MEAN_SECONDS
from numafit.kubelet.admission import Prediction, predict
from numafit.kubelet.free import FreeResources
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.scheduling.fit import Candidate
from numafit.simulation.scenario import AddPod, NodeSpec


@dataclass(slots=True)
class SimulatedPod:
    spec: AddPod
    loads: list[tuple[float, float]]  # since when, and how much
    node: "SimulatedNode | None" = None
    held: CpuSet = NO_CPUS

    def mean_millicpus(self, now: float) -> int:
        start = max(self.loads[0][0], now - MEAN_SECONDS)
        ends = [since for since, _ in self.loads[1:]] + [now]
        spans = [
            max(0, end - max(since, start))
            for (since, _), end in zip(self.loads, ends, strict=True)
        ]
        work = sum(span * load for span, (_, load) in zip(spans, self.loads, strict=True))
        load = work / (now - start) if now > start else self.loads[-1][1]
        return round(load * max(self.spec.limit_millicpus, self.spec.request.millicpus))


@dataclass(slots=True)
class SimulatedNode:
    spec: NodeSpec
    free: CpuSet
    spare_millicpus: int
    spare_memory_bytes: int
    pods: dict[str, SimulatedPod] = field(default_factory=dict)
    bursting: int = 0  # pods that can use more than they request

    @staticmethod
    def empty(spec: NodeSpec) -> "SimulatedNode":
        room, filler = (
            FreeResources(spec.model.topology.cpus - spec.model.reserved),
            spec.filler_cpus * 1000,
        )
        if filler:
            room = predict(spec.model, room, simple_pod(filler)).free
        return SimulatedNode(spec, room.cpus, spec.millicpus - filler, spec.memory_bytes)

    def fits(self, pod: PodRequest) -> bool:
        return pod.millicpus <= self.spare_millicpus and pod.memory_bytes <= self.spare_memory_bytes

    def admit(self, pod: SimulatedPod) -> Prediction:
        prediction = predict(self.spec.model, FreeResources(self.free), pod.spec.request)
        if not prediction.rejected:
            pod.node, pod.held = self, self.free - prediction.free.cpus
            self.pods[pod.spec.pod], self.free = pod, prediction.free.cpus
            self._count(pod, 1)
        return prediction

    def release(self, pod: SimulatedPod) -> None:
        del self.pods[pod.spec.pod]
        self.free, pod.node = self.free | pod.held, None
        self._count(pod, -1)

    def candidate(self, now: float) -> Candidate:
        spec, available = self.spec, self.spare_millicpus
        if self.bursting:
            used = sum(pod.mean_millicpus(now) for pod in self.pods.values())
            available = min(available, spec.millicpus - used)
        amounts = spec.millicpus, spec.memory_bytes, available, self.spare_memory_bytes
        if not spec.model.pins:
            return Candidate(spec.name, *amounts)
        return Candidate(spec.name, *amounts, spec.model, FreeResources(self.free))

    def _count(self, pod: SimulatedPod, sign: int) -> None:
        request = pod.spec.request
        self.spare_millicpus -= sign * request.millicpus
        self.spare_memory_bytes -= sign * request.memory_bytes
        self.bursting += sign * (pod.spec.limit_millicpus > request.millicpus)
