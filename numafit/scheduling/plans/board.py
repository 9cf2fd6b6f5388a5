"""A copy of the cluster on which moves are tried, with the extender's own rule."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from numafit.errors import InputError
from numafit.kube.objects import ClusterNode, ClusterPod
from numafit.kube.resources import Resources
from numafit.kube.selectors import NodeSelector
from numafit.kube.usage import Usage
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.free_memory import FreeMemory
from numafit.kubelet.model import KubeletModel
from numafit.machine.cpuset import NO_CPUS
from numafit.machine.score import Score, score
from numafit.scheduling.choice import choose
from numafit.scheduling.fleet import Fleet
from numafit.scheduling.node_state import NodeState
from numafit.scheduling.preferences import penalties
from numafit.scheduling.ranking import PendingPod
from numafit.scheduling.report import ClusterReport, PodReport

# By namespace and claim: the nodes that can reach its volume, or None if all can.
Volumes = dict[tuple[str, str], NodeSelector | None]


class Place(Struct, frozen=True):
    """A node and its pods. It is replaced, never changed, so that a trial is easy to undo."""

    node: ClusterNode
    model: KubeletModel | None
    room: FreeResources | None
    usage: Usage | None
    pods: tuple[PodReport, ...]

    @property
    def spare(self) -> tuple[int, int]:
        requests = [told.pod.request for told in self.pods]
        return (
            self.node.millicpus - sum(request.millicpus for request in requests),
            self.node.memory_bytes - sum(request.memory_bytes for request in requests),
        )

    @property
    def state(self) -> NodeState:
        used = self.usage and Resources(round(self.usage.cpus * 1000), self.usage.memory_bytes)
        return replace(
            NodeState.empty(self.node),
            unrequested=Resources(*self.spare),
            used=used or Resources(),
            model=self.model,
            free=self.room,
        )

    @property
    def load(self) -> float | None:
        """The larger of its CPU and memory means, as a share of what is allocatable."""
        if not (self.usage and self.node.millicpus and self.node.memory_bytes):
            return None
        cpus = self.usage.cpus * 1000 / self.node.millicpus
        return max(cpus, self.usage.memory_bytes / self.node.memory_bytes)

    def placement(self, told: PodReport) -> Score | None:
        return score(self.model.topology, told.cpus) if self.model and told.cpus else None

    def with_pod(self, told: PodReport) -> "Place":
        room, arrived = self.room, replace(told, node=self.node.name, cpus=None, held=NO_CPUS)
        if self.model and self.room:
            prediction = predict(self.model, self.room, told.pod.request)
            room, held = prediction.free, self.room.cpus - prediction.free.cpus
            arrived = replace(arrived, cpus=prediction.cpus or None, held=held)
        return replace(self, room=room, usage=self._using(told, 1), pods=(*self.pods, arrived))

    def without_pod(self, told: PodReport) -> "Place":
        room = self.room and replace(self.room, cpus=self.room.cpus | told.held)
        others = tuple(other for other in self.pods if other is not told)
        return replace(self, room=room, usage=self._using(told, -1), pods=others)

    def _using(self, told: PodReport, sign: int) -> Usage | None:
        if told.usage is None:
            return self.usage
        before = self.usage or Usage(0, 0, told.usage.seconds)
        memory = before.memory_bytes + sign * told.usage.memory_bytes
        return replace(before, cpus=before.cpus + sign * told.usage.cpus, memory_bytes=memory)


class Board:
    def __init__(self, report: ClusterReport, volumes: Volumes | None = None) -> None:
        if report.pods is None:
            raise InputError("this is a brief report; save /v1/cluster whole")
        self._volumes, self._fleet = volumes or {}, Fleet(report.strategy)
        self.places: dict[str, Place] = {}
        by_node: dict[str | None, list[PodReport]] = {}
        for told in report.pods:
            if not told.pod.has_ended:
                by_node.setdefault(told.node, []).append(told)
        models = dict(enumerate(machine.model() for machine in report.machines))
        for node in report.nodes:
            if node.spec is None:
                raise InputError(f"the node {node.name} has no spec")
            model = models.get(node.machine) if node.machine is not None and node.free else None
            memory = FreeMemory.estimate(node.free_memory) if node.free_memory else None
            room = FreeResources(node.free.cpus, memory) if model and node.free else None
            self.put(Place(node.spec, model, room, node.usage, tuple(by_node.get(node.name, ()))))
        self._repelling = [told for told in report.pods if told.pod.constraints.required_apart]
        for demand in report.demand:
            self._fleet.note_demand(demand.size.exclusive_cpus, demand.cpus)

    def put(self, place: Place) -> None:
        self.places[place.node.name] = place
        self._fleet.put(place.state)

    def restore(self, places: dict[str, Place]) -> None:
        for name, place in places.items():
            if self.places[name] is not place:
                self.put(place)

    def cordon(self, name: str) -> None:
        place = self.places[name]
        self.put(replace(place, node=replace(place.node, cordoned=True)))

    def landing(self, told: PodReport) -> Place | None:
        """The node where an evicted pod's replacement would land, with that as its last pod."""
        source, waits = self.places[told.node or ""], told.pod.is_replaced_after_it_ends
        if waits:
            self.put(source.without_pod(told))
        name = self._choose(told)
        target = self.places[name].with_pod(told) if name else None
        self.put(source)
        return target.without_pod(told) if target and name == told.node and not waits else target

    def move(
        self, told: PodReport, is_good: Callable[[Place, PodReport], bool] = lambda *_: True
    ) -> PodReport | None:
        """Evict a pod, and return its replacement. If that lands badly, nothing has changed."""
        target = self.landing(told)
        if target is None or not is_good(target, target.pods[-1]):
            return None
        self.put(self.places[told.node or ""].without_pod(told))
        self.put(target)
        return target.pods[-1]

    def repels_any(self) -> bool:
        return bool(self._repelling)

    def _choose(self, told: PodReport) -> str | None:
        pod, barred = told.pod, self._barred_domains(told.pod)
        nodes = [p.node for p in self.places.values() if self._fits(pod, p, barred)]
        ask = PendingPod(
            pod.request,
            pod.require if pod.request.exclusive_cpus else None,
            penalties(pod, nodes, self._neighbours),
            use=Resources(round(told.usage.cpus * 1000), told.usage.memory_bytes)
            if told.usage
            else Resources(),
        )
        return choose(self._fleet, ask, {node.name for node in nodes}).node

    def _fits(self, pod: ClusterPod, place: Place, barred: set[tuple[str, str]]) -> bool:
        node = place.node
        if not node.accepts(pod) or len(place.pods) >= node.max_pods:
            return False
        millicpus, memory = place.spare
        reach = (self._volumes.get((pod.namespace, claim)) for claim in pod.claims)
        return (
            pod.request.millicpus <= millicpus
            and pod.request.memory_bytes <= memory
            and barred.isdisjoint(node.labels.items())
            and all(nodes.matches(node.name, node.labels) for nodes in reach if nodes)
        )

    def _barred_domains(self, pod: ClusterPod) -> set[tuple[str, str]]:
        """Where other pods' required anti-affinity keeps it out. Those pods never move."""
        return {
            (term.topology_key, domain)
            for other in self._repelling
            if other.pod.uid != pod.uid and other.node in self.places and not other.pod.has_ended
            for term in other.pod.constraints.required_apart
            if (domain := self.places[other.node].node.labels.get(term.topology_key)) is not None
            and term.selects(other.pod.namespace, pod.namespace, pod.labels)
        }

    def _neighbours(self, _: object) -> Iterator[tuple[ClusterPod, ClusterNode]]:
        return ((told.pod, place.node) for place in self.places.values() for told in place.pods)
