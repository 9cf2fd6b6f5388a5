"""The machine, from what `lscpu` or `numactl --hardware` prints."""

import re

from msgspec.structs import replace

from numafit.errors import InputError
from numafit.inputs.lscpu_rows import has_cpu_rows, parse_cpu_rows
from numafit.machine.cpuset import CpuSet
from numafit.machine.topology import Topology

NOT_PLACEMENTS = "this is `lscpu` or `numactl -H` output, a machine; it belongs in --machine"

# A long line may have been wrapped. Newer versions can write ranges, and then a count in brackets.
_NUMACTL_NODE = re.compile(r"node[ \t]+([0-9]{1,5})[ \t]+cpus:([-,0-9\s]*)")
_NUMACTL_COUNT = re.compile(r"available:\s*([0-9]{1,5})\s+nodes")
_NUMACTL_DISTANCES = re.compile(r"^[ \t]*([0-9]{1,5}):((?:[ \t]+[0-9]{1,5})+)[ \t]*$", re.MULTILINE)
# What follows a name in lscpu's summary: `Socket(s): 2`, or in JSON `"Socket(s):", "data": "2"`.
_VALUE = r':(?:",\s*"data":)?[ \t"]*([-,0-9a-fx]*)'
_LSCPU_NODE = re.compile(rf"NUMA node([0-9]{{1,5}}) CPU\(s\){_VALUE}")


def is_machine_table(text: str) -> bool:
    return has_cpu_rows(text) or bool(_NUMACTL_NODE.search(text)) or _is_summary(text)


def parse_machine_table(text: str) -> Topology | None:
    """None if it is no such table. Of several forms in one text, the fullest is read."""
    if has_cpu_rows(text):
        return parse_cpu_rows(text)
    if _NUMACTL_NODE.search(text):
        return _parse_numactl(text)
    return _parse_summary(text) if _is_summary(text) else None


def _is_summary(text: str) -> bool:
    return "On-line CPU(s)" in text or bool(_LSCPU_NODE.search(text))


def _parse_numactl(text: str) -> Topology:
    nodes = [
        (int(node), CpuSet.parse(",".join(cpus.replace(",", " ").split())))
        for node, cpus in _NUMACTL_NODE.findall(text)
    ]
    stated = _NUMACTL_COUNT.search(text)
    topology = _of_nodes(nodes, stated[1] if stated else "", CpuSet())
    rows = {int(node): row.split() for node, row in _NUMACTL_DISTANCES.findall(text)}
    if rows.keys() != topology.numa_nodes.keys() or any(len(r) != len(rows) for r in rows.values()):
        return topology
    distances = {node: dict(zip(rows, map(int, row), strict=True)) for node, row in rows.items()}
    return replace(topology, distances=distances)


def _parse_summary(text: str) -> Topology:
    """It counts cores, caches and sockets, but does not say which CPUs are in them."""

    def field(name: str) -> str:
        values = set(re.findall(re.escape(name) + _VALUE, text))
        return values.pop() if len(values) == 1 else ""

    is_hex = "CPU(s) mask:" in text
    parse = CpuSet.parse_mask if is_hex else CpuSet.parse
    online = parse(field("On-line CPU(s) mask" if is_hex else "On-line CPU(s) list"))
    nodes = [(int(node), parse(cpus)) for node, cpus in _LSCPU_NODE.findall(text)]
    topology = _of_nodes(nodes or [(0, online)], field("NUMA node(s)"), online)
    if field("Socket(s)") == "1":
        topology = replace(topology, packages=(topology.cpus,))
    if field("Thread(s) per core") == "1":
        topology = replace(topology, cores=tuple(CpuSet.of([cpu]) for cpu in topology.cpus))
    return topology


def _of_nodes(nodes: list[tuple[int, CpuSet]], stated_count: str, online: CpuSet) -> Topology:
    by_number = dict(sorted(nodes, key=lambda node: node[0]))
    if len(by_number) < len(nodes):
        raise InputError("lists a NUMA node twice; give the output of one machine")
    if stated_count not in ("", "0", str(len(nodes))):
        raise InputError(f"is cut short: it has {len(nodes)} of {stated_count[:9]} NUMA nodes")
    cpus = online or CpuSet.union(by_number.values())
    if not cpus:
        raise InputError("lists no CPUs")
    numa_nodes = {node: held & cpus for node, held in by_number.items()}
    return Topology(cpus, cpus, packages=(), numa_nodes=numa_nodes, l3=(), cores=())
