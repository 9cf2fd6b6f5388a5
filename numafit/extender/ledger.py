"""One node's accounts: what its kubelet has recorded, what has ended since, what is in flight."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from numafit.kube.objects import ClusterNode, ClusterPod
from numafit.kubelet.admission import Prediction
from numafit.kubelet.free import FreeResources, free_from_records
from numafit.kubelet.model import KubeletModel, kubelet_model, why_unpredictable
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.render.state import AgentState
from numafit.scheduling.fit import Candidate, candidate_of
from numafit.scheduling.in_flight import model_holds, pinned_cpusets, replay

# The model is distrusted after so many failures in a row, and trusted after as many successes.
TRUST_STREAK = 3


@dataclass(slots=True)
class Flight:
    pod: ClusterPod
    since: float
    require: str | None = None
    reserved: bool = False  # by /select, and not yet bound
    predicted: dict[str, CpuSet] | None = None  # what we said when we chose the node


class Ledger:
    def __init__(self, name: str) -> None:
        self.name = name
        self.node: ClusterNode | None = None
        self.pods: dict[str, ClusterPod] = {}  # bound, and not ended
        self.flights: dict[str, Flight] = {}  # in the order that kubelet should meet them
        self.ended: dict[str, float] = {}  # since when; kubelet's record may still hold them
        self.rejections: dict[tuple[str, str], float] = {}  # by namespace and workload: when
        self.state: AgentState | None = None
        # Kubelet writes the pool and an entry one after the other. In between, CPUs are in neither.
        self.in_transit = NO_CPUS
        self.heard: float | None = None
        self.problem: str | None = None  # with its agent
        self.failing_since: float | None = None
        self.stale = self.distrusted = False
        self.contrary = 0  # checks in a row that went against `distrusted`

    @property
    def entries(self) -> dict[str, dict[str, CpuSet]]:
        record = self.state.kubelet.cpu_record if self.state else None
        return record.entries if record else {}

    def is_recorded(self, pod: ClusterPod) -> bool:
        """One admission rewrites the record several times, so a pod may be there in part."""
        held = self.entries.get(pod.uid, ())
        request = pod.request
        return all(c.name in held for c in request.containers if request.exclusive(c))

    def board(self, flight: Flight) -> None:
        """Kubelet meets pods in the order of their binding, so the unbound stay at the back."""
        self.flights.pop(flight.pod.uid, None)
        self.flights[flight.pod.uid] = flight
        if flight.pod.node:
            for uid in [uid for uid, other in self.flights.items() if not other.pod.node]:
                self.flights[uid] = self.flights.pop(uid)

    def why_unpredictable(self) -> str | None:
        if self.state is None:
            return (
                f"its agent is not answering: {self.problem}" if self.problem else "it has no agent"
            )
        if self.stale:
            return f"its agent's data is stale{f': {self.problem}' if self.problem else ''}"
        if self.distrusted:
            return "its kubelet keeps choosing other CPUs than the model"
        return _why_no_model(self.state)

    def model(self) -> KubeletModel | None:
        """Whether or not it can be trusted at the moment."""
        state = self.state
        if (
            not state
            or _why_no_model(state)
            or not state.kubelet.settings
            or not state.reserved_cpus
        ):
            return None
        version, kubelet = self.node.kubelet_version if self.node else None, state.kubelet
        return kubelet_model(
            state.topology,
            state.kubelet.settings,
            state.reserved_cpus,
            version,
            kubelet.numa_bound_devices,
        )

    def room(self, without: Collection[str] = ()) -> FreeResources | None:
        """Before the pods in flight."""
        if not self.state or not (record := self.state.kubelet.cpu_record):
            return None
        released = self.ended.keys() | self.flights.keys() | set(without)
        reserved = self.state.reserved_cpus or NO_CPUS
        if self.in_transit:
            record = replace(record, shared_pool=record.shared_pool | self.in_transit)
        return free_from_records(record, self.state.kubelet.memory_record, reserved, released)

    def replayed(self, without: Collection[str] = ()) -> dict[str, Prediction]:
        model, room = self.model(), self.room(without)
        flying = {uid: f.pod.request for uid, f in self.flights.items() if uid not in without}
        if not (model and room and flying):
            return {}
        return dict(zip(flying, replay(model, room, list(flying.values())), strict=True))

    def occupants(self) -> Iterator[ClusterPod]:
        yield from self.pods.values()
        yield from (flight.pod for uid, flight in self.flights.items() if uid not in self.pods)

    def spare(self, node: ClusterNode, without: Collection[str] = ()) -> tuple[int, int]:
        """CPU and memory that no pod requests."""
        millicpus, memory = node.millicpus, node.memory_bytes
        for pod in self.occupants():
            if pod.uid not in without:
                millicpus -= pod.request.millicpus
                memory -= pod.request.memory_bytes
        return millicpus, memory

    def candidate(self, node: ClusterNode, without: Collection[str] = ()) -> Candidate:
        problem, model, room = self.why_unpredictable(), None, None
        if problem is None:
            last = next(reversed(self.replayed(without).values()), None)
            model, room = self.model(), last.free if last else self.room(without)
        usage = self.state.usage if self.state and not self.stale else None
        return candidate_of(node, self.spare(node, without), usage, model, room, problem)

    def take_state(self, state: AgentState) -> list[Flight]:
        """Return the flights that it confirms."""
        was_current = self.state is not None and not self.stale
        accounted = _accounted(self.state) | self.in_transit if was_current else NO_CPUS
        self.in_transit = (accounted - _accounted(state)) & state.topology.cpus
        before, self.state = self.entries, state
        landed = [f for f in self.flights.values() if self.is_recorded(f.pod)]
        for flight in landed:
            del self.flights[flight.pod.uid]
        if was_current and landed:
            self._check_model(landed, before)
        return landed

    def _check_model(self, landed: list[Flight], before: dict[str, dict[str, CpuSet]]) -> None:
        model, room, after = self.model(), self.room(), self.entries
        if not (model and room):
            return
        both = before | after
        changing = (before.keys() ^ after.keys()) | (both.keys() & {*self.ended, *self.flights})
        changing |= {flight.pod.uid for flight in landed}
        for pod in (flight.pod for flight in landed if not model.doubts(flight.pod.request.size)):
            uncertain = [CpuSet.union(both[uid].values()) for uid in changing - {pod.uid}]
            settled = CpuSet.union(
                c for uid in after.keys() - changing for c in after[uid].values()
            )
            uncertain = [cpus - settled for cpus in uncertain]
            holds = model_holds(model, room.cpus, pod.request, after[pod.uid], uncertain)
            if holds is not None:
                self.contrary = self.contrary + 1 if holds == self.distrusted else 0
            if self.contrary >= TRUST_STREAK:
                self.distrusted, self.contrary = not self.distrusted, 0

    def prediction_for(self, uid: str) -> dict[str, CpuSet] | None:
        """None unless it is an exact one, and so fair to check."""
        prediction = None if self.why_unpredictable() else self.replayed().get(uid)
        if prediction is None or prediction.approximate or prediction.rejected:
            return None
        return pinned_cpusets(prediction)


def _accounted(state: AgentState | None) -> CpuSet:
    record = state.kubelet.cpu_record if state else None
    return record.accounted if record else NO_CPUS


def _why_no_model(state: AgentState) -> str | None:
    kubelet = state.kubelet
    if kubelet.cpu_record is None:
        return "its agent cannot read kubelet's cpu_manager_state"
    return why_unpredictable(kubelet.settings, state.reserved_cpus or None, kubelet.other_allocator)
