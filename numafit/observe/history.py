"""Recorded placements, and the events that tell of them. Field names are the public JSON keys."""

from typing import Annotated

from msgspec import Meta, Struct

from numafit.machine.cpuset import CpuSet
from numafit.machine.score import Score
from numafit.observe.node import BlockIo, Finding, ProcessIo
from numafit.observe.variability import Sample

LabelText = Annotated[str, Meta(max_length=253)]


class Owner(Struct, frozen=True):
    """Whose a pod is. Only the Kubernetes API knows, and it forgets when the pod is deleted."""

    workload: LabelText
    run: LabelText | None = None


class Placement(Struct, frozen=True, kw_only=True):
    """One container of one pod on one set of exclusive CPUs, however often it restarts there."""

    id: int = 0  # 0 until it is stored
    node: str | None = None
    pod_uid: str
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    container_id: str | None = None  # the latest
    workload: str | None = None  # guessed from the pod's name
    owner: Owner | None = None  # from the extender or the observer, where that guess is wrong
    cpus: CpuSet
    score: Score
    started: float  # Unix time
    ended: float | None = None
    started_estimated: bool = False  # it was already running, since no one knows when
    ended_estimated: bool = False  # it ended while the agent was not looking
    restarts: int = 0
    cpuset_changed: bool = False  # the container had other CPUs before or after these
    cpu_seconds: float | None = None
    memory_peak_bytes: int | None = None
    remote_memory_peak_bytes: int | None = None
    oom_kills: int | None = None
    block_io: tuple[BlockIo, ...] | None = None
    process_io: ProcessIo | None = None

    @property
    def run_seconds(self) -> float | None:
        """How long it ran, if that was one whole run and both its ends were seen."""
        blurred = self.started_estimated or self.ended_estimated
        if self.ended is None or blurred or self.restarts or self.cpuset_changed or self.oom_kills:
            return None
        return self.ended - self.started

    @property
    def key(self) -> tuple[str, str, CpuSet]:
        return self.pod_uid, self.container or self.container_id or "", self.cpus

    def sample(self) -> Sample:
        return Sample(
            score=self.score,
            namespace=self.namespace or "",
            workload=self.workload or "",
            container=self.container or "",
            pod=self.pod or self.pod_uid,
            node=self.node,
            seconds=self.run_seconds,
        )


class Event(Struct, frozen=True, kw_only=True):
    """Every event has every key; those that do not apply to its type are None."""

    id: int = 0  # 0 until it is stored
    type: str  # placed, ended, cpuset_changed, oom_kill, finding_raised, finding_cleared
    time: float
    node: str | None = None
    pod_uid: str
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    workload: str | None = None
    cpus: CpuSet | None = None
    placement: Placement | None = None  # as it was at that time
    previous_cpus: CpuSet | None = None
    oom_kills: int | None = None  # how many more than before
    finding: Finding | None = None
