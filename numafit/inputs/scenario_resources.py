"""The memory, huge pages and devices of a scenario's nodes and pods."""

from collections.abc import Mapping

from numafit.errors import InputError, located
from numafit.kube.quantity import parse_count
from numafit.kube.resources import is_device, is_hugepages
from numafit.kubelet.device_manager import DevicePool
from numafit.kubelet.free_memory import FreeMemory
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.topology import Topology

Quantity = str | int | float


def hugepages_by_node(
    topology: Topology, given: Mapping[str, Quantity | list[Quantity]]
) -> dict[str, dict[int, int]]:
    """Bytes by size and NUMA node. One amount is shared evenly, as the kernel does at boot."""
    nodes, pages = sorted(topology.numa_nodes), {}
    for name, amount in given.items():
        with located(f"hugepages: {name}"):
            if not is_hugepages(name) or not (size := parse_count(name.removeprefix("hugepages-"))):
                raise InputError("is not a size of huge pages such as hugepages-1Gi")
            listed = [
                parse_count(each) for each in (amount if isinstance(amount, list) else [amount])
            ]
            if any(total % size for total in listed):
                raise InputError("is not a whole number of pages")
            if isinstance(amount, list):
                pages[name] = _by_node(topology, listed)
            else:
                each, extra = divmod(listed[0] // size, len(nodes))
                pages[name] = {node: (each + (n < extra)) * size for n, node in enumerate(nodes)}
    return pages


def numa_memory(
    topology: Topology, settings: KubeletSettings, memory: int, pages: dict[str, dict[int, int]]
) -> FreeMemory:
    """The NUMA nodes are equal before their huge pages and `reservedMemory` are set aside."""
    set_aside = {node: sum(each[node] for each in pages.values()) for node in topology.numa_nodes}
    for node, resource, size in settings.reserved_memory:
        if resource == "memory" and node in set_aside:
            set_aside[node] += size
    whole = (memory + sum(set_aside.values())) // len(set_aside)
    allocatable = {}
    for node, taken in set_aside.items():
        if taken > whole:
            raise InputError(
                f"NUMA node {node} has more huge pages and reserved memory than memory"
            )
        allocatable[node] = {"memory": whole - taken} | {name: pages[name][node] for name in pages}
    return FreeMemory.idle(allocatable)


def device_pools(
    topology: Topology, given: Mapping[str, int | list[int]]
) -> tuple[DevicePool, ...]:
    """A list counts the devices on each NUMA node. Those of a single count have no node."""
    pools = []
    for name, counts in sorted(given.items()):
        with located(f"devices: {name}"):
            if not is_device(name):
                raise InputError("is not an extended resource such as nvidia.com/gpu")
            if isinstance(counts, list):
                by_node = _by_node(topology, counts).items()
                pools.append(
                    DevicePool.of(name, [[n] for n, count in by_node for _ in range(count)])
                )
            else:
                pools.append(DevicePool.of(name, [[]] * counts))
    return tuple(pools)


def pod_resources(hugepages: Mapping[str, Quantity], devices: Mapping[str, int]) -> dict[str, int]:
    if wrong := next((name for name in hugepages if not is_hugepages(name)), None):
        raise InputError(f"hugepages: {wrong} is not a size of huge pages such as hugepages-1Gi")
    if wrong := next((name for name in devices if not is_device(name)), None):
        raise InputError(f"devices: {wrong} is not an extended resource such as nvidia.com/gpu")
    return {name: parse_count(amount) for name, amount in hugepages.items()} | dict(devices)


def _by_node(topology: Topology, amounts: list[int]) -> dict[int, int]:
    nodes = sorted(topology.numa_nodes)
    if len(amounts) != len(nodes):
        raise InputError(f"lists {len(amounts)} amounts for {len(nodes)} NUMA nodes")
    return dict(zip(nodes, amounts, strict=True))
