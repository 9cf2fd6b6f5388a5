"""Amounts of CPU, memory, huge pages and devices: what is requested, allocatable or left."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from numafit.kube.quantity import format_bytes
from numafit.machine.cpuset import CpuSet

Amounts = tuple[tuple[str, int], ...]  # by resource name, sorted


class Resources(Struct, frozen=True, gc=False, omit_defaults=True):
    cpus: int = 0  # in thousandths, as in `500m`
    memory: int = 0  # bytes
    devices: Amounts = ()  # counts of extended resources, such as nvidia.com/gpu
    hugepages: Amounts = ()  # bytes of hugepages-2Mi and so on

    def __add__(self, other: "Resources") -> "Resources":
        return self._combined(other, 1)

    def __sub__(self, other: "Resources") -> "Resources":
        return self._combined(other, -1)

    def fits_in(self, available: "Resources") -> bool:
        if self.cpus > available.cpus or self.memory > available.memory:
            return False
        if not (self.devices or self.hugepages):
            return True
        left = dict(available.devices + available.hugepages)
        return all(amount <= left.get(name, 0) for name, amount in self.devices + self.hugepages)

    def _combined(self, other: "Resources", sign: int) -> "Resources":
        return Resources(
            self.cpus + sign * other.cpus,
            self.memory + sign * other.memory,
            _summed(self.devices, other.devices, sign),
            _summed(self.hugepages, other.hugepages, sign),
        )


def amounts(by_name: Mapping[str, int]) -> Amounts:
    return tuple(sorted(by_name.items()))


def amount_of(listed: Amounts, resource: str) -> int:
    for name, amount in listed:
        if name == resource:
            return amount
    return 0


def is_hugepages(resource: str) -> bool:
    return resource.startswith("hugepages-")


def is_device(resource: str) -> bool:
    """Whether it is an extended resource, which is what a device plugin offers."""
    return "/" in resource and "kubernetes.io/" not in resource


def format_amount(resource: str, amount: int) -> str:
    return format_bytes(amount) if resource == "memory" or is_hugepages(resource) else str(amount)


def describe_devices(resource: str, count: int, numa_nodes: Iterable[int] | None) -> str:
    """`2 nvidia.com/gpu on NUMA 1`."""
    nodes = CpuSet.of(numa_nodes or ())
    return f"{count} {resource} on NUMA {nodes}" if nodes else f"{count} {resource}"


def resources_of(by_name: Mapping[str, int]) -> Resources:
    """From amounts under Kubernetes' names, `cpu` in thousandths. Other names are left out."""
    listed = [item for item in amounts(by_name) if item[1]]
    return Resources(
        by_name.get("cpu", 0),
        by_name.get("memory", 0),
        devices=tuple(item for item in listed if is_device(item[0])),
        hugepages=tuple(item for item in listed if is_hugepages(item[0])),
    )


def total(parts: Iterable[Resources]) -> Resources:
    return sum(parts, Resources())


def _summed(first: Amounts, second: Amounts, sign: int) -> Amounts:
    if not second:
        return first
    sums = dict(first)
    for name, amount in second:
        sums[name] = sums.get(name, 0) + sign * amount
    return tuple(item for item in amounts(sums) if item[1])
