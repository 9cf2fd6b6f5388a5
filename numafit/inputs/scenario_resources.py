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
            size = _page_size(name)
            if isinstance(amount, list):
                pages[name] = _by_node(topology, [_whole_pages(each, size) for each in amount])
            else:
                each, extra = divmod(_whole_pages(amount, size) // size, len(nodes))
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
    if wrong := next((name for name in devices if not is_device(name)), None):
        raise InputError(f"devices: {wrong} is not an extended resource such as nvidia.com/gpu")
    requests = dict(devices)
    for name, amount in hugepages.items():
        with located(f"hugepages: {name}"):
            requests[name] = _whole_pages(amount, _page_size(name))
    return requests


def _page_size(name: str) -> int:
    if not is_hugepages(name) or not (size := parse_count(name.removeprefix("hugepages-"))):
        raise InputError("is not a size of huge pages such as hugepages-1Gi")
    return size


def _whole_pages(amount: Quantity, page_size: int) -> int:
    if (total := parse_count(amount)) % page_size:
        raise InputError(f"{amount} is not a whole number of pages; give bytes, such as 8Gi")
    return total


def _by_node(topology: Topology, amounts: list[int]) -> dict[int, int]:
    nodes = sorted(topology.numa_nodes)
    if len(amounts) != len(nodes):
        raise InputError(f"lists {len(amounts)} amounts for {len(nodes)} NUMA nodes")
    return dict(zip(nodes, amounts, strict=True))
