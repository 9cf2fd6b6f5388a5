"""Pinned pods that do nothing, and finished pods that have been kept long enough."""

from collections.abc import Iterator

from msgspec import Struct

from numafit.kube.objects import ClusterPod
from numafit.machine.cpuset import CpuSet
from numafit.scheduling.fit import fit_of, largest_aligned
from numafit.scheduling.plans.board import Board
from numafit.scheduling.report import ClusterReport


class IdlePod(Struct, frozen=True, kw_only=True):
    pod: ClusterPod
    node: str
    cpus: CpuSet
    idle_seconds: float
    largest_aligned: int | None  # the largest pod that the node would align without it
    waiting_pods: tuple[str, ...]  # pending pods that it would then align, each on its own


def idle_pods(report: ClusterReport, threshold_seconds: float) -> Iterator[IdlePod]:
    """Only an agent's unbroken observation counts. A pod without data is not idle."""
    pending = [t.pod for t in report.pods or () if t.node is None and t.pod.request.exclusive_cpus]
    for name, place in sorted(Board(report).places.items()):
        for told in place.pods:
            idle = told.usage.idle_seconds if told.usage else 0
            if not told.held or told.pod.terminating or not idle or idle < threshold_seconds:
                continue
            freed = place.without_pod(told)
            yield IdlePod(
                pod=told.pod,
                node=name,
                cpus=told.held,
                idle_seconds=idle,
                largest_aligned=largest_aligned(freed.state)
                if freed.model and freed.room
                else None,
                waiting_pods=tuple(
                    pod.label
                    for pod in pending
                    if freed.node.accepts(pod)
                    and pod.request.memory_bytes <= freed.spare[1]
                    and (alignment := fit_of(freed.state, pod.request).alignment) is not None
                    and alignment.is_aligned
                ),
            )


def is_expired(
    finished: float | None, own_ttl: float | None, global_ttl: float, now: float
) -> bool:
    """The smaller time to live wins. An unknown end never expires."""
    ttl = global_ttl if own_ttl is None else min(own_ttl, global_ttl)
    return finished is not None and now - finished >= ttl
