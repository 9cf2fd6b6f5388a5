"""What a simulation found. Field names are the public JSON keys."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.machine.cpuset import CpuSet


class Landing(Struct, frozen=True, gc=False):
    """A pod has one for its arrival, and one more each time that it loses its node."""

    pod: str
    node: str | None
    cpus: CpuSet | None
    at: float
    size: int  # exclusive CPUs asked for
    aligned: bool | None = None
    rejected: str | None = None
    spacers: tuple[int, ...] = ()  # their CPUs, in the order of their admission


class Moment(Struct, frozen=True, gc=False):
    at: float
    split_ratio: float | None  # of the pinned pods so far
    nodes_in_use: int


class Summary(Struct, frozen=True, kw_only=True):
    policy: str
    pods: int
    placed: int
    unplaced: int
    rejected: int
    split: int
    split_ratio: float | None  # of the placed pods that are pinned
    largest_unplaced_ratio: float | None  # of the pods of the largest size
    mean_nodes_in_use: float | None
    steered: int = 0  # pods that needed a spacer


class Outcome(Struct, frozen=True):
    placements: list[Landing]
    summary: Summary
    timeline: list[Moment]
    log: list[str]


def summarize(policy: str, landings: Sequence[Landing], mean_nodes: float | None) -> Summary:
    judged = [landing.aligned for landing in landings if landing.aligned is not None]
    largest = max((landing.size for landing in landings), default=0)
    stranded = [landing.node is None for landing in landings if landing.size == largest]
    unplaced = sum(landing.node is None for landing in landings)
    rejected = sum(landing.rejected is not None for landing in landings)
    return Summary(
        policy=policy,
        pods=len(landings),
        placed=len(landings) - unplaced - rejected,
        unplaced=unplaced,
        rejected=rejected,
        split=judged.count(False),
        split_ratio=round(judged.count(False) / len(judged), 5) if judged else None,
        largest_unplaced_ratio=round(sum(stranded) / len(stranded), 5) if stranded else None,
        mean_nodes_in_use=None if mean_nodes is None else round(mean_nodes, 2),
        steered=sum(bool(landing.spacers) for landing in landings),
    )
