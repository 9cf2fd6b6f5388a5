"""Decisions recorded from a real kubelet, and the model's answers to the same questions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from numafit.errors import InputError
from numafit.kube.request import ContainerKind, ContainerRequest, pod_of
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import KubeletModel, kubelet_model
from numafit.kubelet.options import parse_version
from numafit.kubelet.reserved import reserved_cpus
from numafit.kubelet.settings import parse_settings
from numafit.machine.cpuset import MAX_CPUS, CpuSet
from numafit.machine.topology import Topology, by_lowest_cpu

_COLUMNS = ("cpu", "core", "socket", "numa", "l3")
_Amount = Annotated[int, Meta(ge=0)]


class Header(Struct, frozen=True, tag="header", tag_field="op"):
    kubelet_version: str
    cpus: Annotated[list[list[Annotated[int, Meta(ge=-1, lt=MAX_CPUS)]]], Meta(min_length=1)]
    config: dict[str, Any]
    allocatable_milli: int
    cpu_columns: tuple[str, ...] = _COLUMNS
    numa_distances: list[list[int]] = []
    reserved_cpus: CpuSet | None = None


class TracedContainer(Struct, frozen=True):
    name: str
    kind: ContainerKind
    cpu_milli: _Amount


class Add(Struct, frozen=True, tag="add", tag_field="op"):
    pod: str
    qos: Literal["Guaranteed", "Burstable", "BestEffort"]
    containers: list[TracedContainer]
    free_before: CpuSet
    requested_milli_before: _Amount
    cpusets: dict[str, CpuSet | None] | None = None
    rejected: str | None = None


class Remove(Struct, frozen=True, tag="remove", tag_field="op"):
    pod: str


class Decision(Struct, frozen=True):
    pod: str
    cpusets: dict[str, CpuSet | None] | None
    rejected: str | None


def traced_kubelet(header: Header) -> KubeletModel:
    topology, settings = _topology(header), parse_settings(header.config)
    # Working the reserved CPUs out is part of the model; the log only fills a gap.
    reserved = reserved_cpus(topology, settings) or header.reserved_cpus or CpuSet()
    return kubelet_model(topology, settings, reserved, parse_version(header.kubelet_version))


def decide(model: KubeletModel, header: Header, add: Add) -> Decision:
    """The model's answer, from the header and this line's inputs alone."""
    if unknown := add.free_before - model.topology.cpus:
        raise InputError(f"the machine has no CPU {unknown}")
    containers = (ContainerRequest(c.name, c.kind, c.cpu_milli) for c in add.containers)
    pod = pod_of(containers, None if add.qos == "Guaranteed" else f"the pod is {add.qos}")
    spare = header.allocatable_milli - add.requested_milli_before
    answer = predict(model, FreeResources(add.free_before), pod, spare)
    return Decision(add.pod, None if answer.rejected else answer.containers, answer.rejected)


def recorded(add: Add) -> Decision | None:
    """What the real kubelet did, if the line says."""
    if add.cpusets is None and add.rejected is None:
        return None
    return Decision(add.pod, None if add.rejected else add.cpusets, add.rejected)


def _topology(header: Header) -> Topology:
    if missing := set(_COLUMNS) - set(header.cpu_columns):
        raise InputError(f"cpu_columns lacks {min(missing)}")
    if any(len(row) != len(header.cpu_columns) for row in header.cpus):
        raise InputError("a row of cpus does not match cpu_columns")
    rows = [dict(zip(header.cpu_columns, row, strict=True)) for row in header.cpus]
    if any(row["cpu"] < 0 or row["numa"] < 0 for row in rows):
        raise InputError("a row of cpus has a negative CPU or NUMA node")

    def grouped(*columns: str) -> dict[CpuSet, int]:
        members = defaultdict(list)
        for row in rows:
            members[tuple(row[column] for column in columns)].append(row["cpu"])
        return {CpuSet.of(cpus): key[0] for key, cpus in members.items()}

    def ids(groups: dict[CpuSet, int], order: Iterable[CpuSet]) -> tuple[int, ...]:
        return tuple(groups[cpus] for cpus in order)

    sockets, caches = grouped("socket"), grouped("l3")
    packages, l3, cpus = by_lowest_cpu(sockets), by_lowest_cpu(caches), CpuSet.union(sockets)
    return Topology(
        cpus=cpus,
        allowed_cpus=cpus,
        packages=packages,
        numa_nodes={node: held for held, node in grouped("numa").items()},
        l3=l3,
        cores=by_lowest_cpu(grouped("socket", "core")),
        package_ids=ids(sockets, packages),
        l3_ids=ids(caches, l3),
        distances={node: dict(enumerate(row)) for node, row in enumerate(header.numa_distances)},
    )
