"""A node, and one pod of it, on a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich.text import Text

from numafit.kube.quantity import counted, format_bytes
from numafit.kube.resources import describe_devices, format_amount
from numafit.kubelet.layers import keys_by_origin
from numafit.machine.cpuset import CpuSet
from numafit.machine.score import score
from numafit.observe.node import Container, Finding, Node, NumaFree, Pod, Process
from numafit.phrases import printable
from numafit.render.owners import Map, Owner, map_of
from numafit.render.terminal.machine_map import machine_map, mark
from numafit.render.terminal.output import (
    UNKNOWN,
    console,
    percent,
    say,
    say_score,
    say_table,
    span,
    verdict,
)


def node_map(node: Node) -> Map:
    """An hwloc file has no pods, but may say which CPUs its maker was allowed."""
    topology = node.topology
    is_confined = topology.allowed_cpus != topology.cpus or topology.l3_extents
    if not node.pods and topology.allowed_cpus and is_confined:
        return map_of(node, [("allowed CPUs", score(topology, topology.allowed_cpus))])
    return map_of(node)


def say_node(machine: Map, listed: Node, is_wide: bool) -> None:
    """The map and the summary are of the whole node; pods and findings are those of `listed`."""
    node = machine.node
    say(Text.assemble((printable(node.name or "machine"), "bold"), f"  {_hardware(node)}"))
    if node.pods_visible:
        say(_summary(node))
    if listed.pods:
        say()
        owners = dict(zip((pod.uid for pod in node.pods), machine.owners, strict=False))
        headings = ("", "POD", "CPUS", "L3", "NUMA", "FIT", ">MEM", ">FAR", ">PIDS")
        rows = [_pod_row(pod, owners.get(pod.uid)) for pod in listed.pods]
        if is_wide:
            rows = [(*row, *_wide_cells(pod)) for row, pod in zip(rows, listed.pods, strict=True)]
        say_table((*headings, *(("SHAPE", "QOS", "UID") if is_wide else ())), rows, is_wide=is_wide)
        say("L3, NUMA: spanned/minimum. FAR: memory on other NUMA nodes.", style="dim")
    elif node.pods:
        say("", "None of them is in that namespace.")
    elif machine.owners:
        say()
        say_score(machine.owners[0].placement)
    say()
    say(*machine_map(machine, console().width))
    _say_numa_free(node)
    _say_assignments(listed.pods)
    if node.governors:
        say("governors: " + ", ".join(f"{name} on {cpus}" for name, cpus in node.governors.items()))
    for origin, keys in keys_by_origin(node.kubelet.sources).items():
        say(f"{origin} sets {', '.join(keys)}", style="dim")
    _say_findings(listed.findings)


def say_pod(node: Node, pod: Pod, processes: Sequence[Process] | None) -> None:
    say(Text.assemble((printable(pod.label), "bold"), printable(f"  {pod.qos}  {pod.uid}")))
    if pod.placement:
        say_score(pod.placement)
    for container in pod.containers:
        say()
        say(container.label, style="bold")
        say_table(("", ""), _container_rows(container), show_headings=False)
    if processes:
        say()
        say_table(
            (">PID", "CONTAINER", "NAME", "STATE", ">THREADS", ">CPU TIME", ">RSS", ">LAST CPU"),
            map(_process_row, processes),
        )
    _say_findings(node.findings_of(pod))


def _say_numa_free(node: Node) -> None:
    if not node.numa_free:
        return
    rows = [
        (resource, *(_free_cell(row, resource) for row in node.numa_free))
        for resource in dict.fromkeys(name for row in node.numa_free for name in row.free)
    ]
    say()
    say_table(("FREE", *(f">NUMA {row.numa_node}" for row in node.numa_free)), rows)
    if any(row.exhausted for row in node.numa_free):
        say("!: no pod that needs this can be aligned on this NUMA node.", style="dim")
    for group in sorted({row.memory_group or () for row in node.numa_free}):
        if len(group) > 1:
            say(f"NUMA nodes {CpuSet.of(group)} assign memory only together.", style="dim")


def _free_cell(row: NumaFree, resource: str) -> str | Text:
    amount = format_amount(resource, row.free.get(resource, 0))
    return Text(f"! {amount}", "red") if resource in row.exhausted else amount


def _say_assignments(pods: Sequence[Pod]) -> None:
    rows = [
        (pod.label, each.label, str(CpuSet.of(each.memory_nodes or ())), _devices(each))
        for pod in pods
        for each in pod.containers
        if each.memory_nodes or each.assigned_devices
    ]
    if rows:
        say()
        say_table(("POD", "CONTAINER", "MEMORY NODES", "DEVICES"), rows)


def _devices(container: Container) -> str:
    counts = Counter((each.resource, each.numa_nodes) for each in container.assigned_devices or ())
    return ", ".join(
        describe_devices(resource, count, nodes) for (resource, nodes), count in counts.items()
    )


def _hardware(node: Node) -> str:
    topology = node.topology
    levels = (
        ("core", topology.cores),
        ("L3 cache", topology.l3),
        ("NUMA node", topology.cpu_nodes),
    )
    known = [counted(len(groups), name) for name, groups in levels if groups]
    return ", ".join([counted(len(topology.cpus), "CPU"), *known])


def _summary(node: Node) -> str:
    pinned = [pod.placement for pod in node.pods if pod.placement]
    split = sum(placement.aligned is False for placement in pinned)
    reserved = "unknown" if node.reserved_cpus is None else node.reserved_cpus
    free = str(node.free.cpus) or "none" if node.free else "unknown"
    if node.free and node.free.cpus and node.free.l3:
        free += f" (L3 fragmentation {node.free.l3.fragmentation:.2f})"
    pods = f"{counted(len(node.pods), 'pod')}, {len(pinned)} pinned, {split} split"
    return f"{pods}; reserved {reserved}; free {free}"


def _pod_row(pod: Pod, owner: Owner | None) -> tuple[str | Text, ...]:
    counts = [container.process_count for container in pod.containers]
    processes = str(sum(filter(None, counts))) if counts and None not in counts else UNKNOWN
    memory = _bytes(pod.memory_bytes)
    if owner is None:
        known = pod.containers and all(container.cpus for container in pod.containers)
        cpus = f"VM {pod.sandbox_cpus}" if pod.sandboxed else "shared" if known else UNKNOWN
        return "", pod.label, Text(cpus, "dim"), "", "", "", memory, "", processes
    placement = owner.placement
    fit = span(placement.l3), span(placement.numa), verdict(placement)
    return mark(owner), pod.label, str(placement.cpus), *fit, memory, _far(pod), processes


def _wide_cells(pod: Pod) -> tuple[str, str, str]:
    return pod.placement.shape if pod.placement else "", pod.qos, pod.uid


def _far(pod: Pod) -> str:
    pinned = [container for container in pod.containers if container.exclusive]
    total = sum(m.anon_bytes for c in pinned for m in (c.memory_by_numa_node or {}).values())
    return percent(sum(c.remote_memory_bytes or 0 for c in pinned) / total if total else None)


def _container_rows(c: Container) -> Iterable[tuple[str, str]]:
    kind = {True: "exclusive", False: "shared pool", None: "unknown"}[c.exclusive]
    yield "CPUs", f"{_cpus(c.cpus)} ({kind}), memory nodes {_cpus(c.mems)}"
    quota = (
        f", quota {c.cpu_limit:g}, throttled {_seconds(c.throttled_seconds)}" if c.cpu_limit else ""
    )
    yield "CPU time", _seconds(c.cpu_seconds) + quota
    limit = f" of {format_bytes(c.memory_limit_bytes)}" if c.memory_limit_bytes else ""
    yield "memory", f"{_bytes(c.memory_bytes)}{limit}, peak {_bytes(c.memory_peak_bytes)}"
    for node, held in (c.memory_by_numa_node or {}).items():
        yield (
            f"  NUMA {node}",
            f"{_bytes(held.anon_bytes)} anonymous, {_bytes(held.file_bytes)} file",
        )
    if c.memory_nodes:
        yield "  assigned on", f"NUMA {CpuSet.of(c.memory_nodes)}"
    for size, pages in (c.hugepages or {}).items():
        yield f"  {size} pages", _bytes(pages.used_bytes)
    for device in c.assigned_devices or ():
        where = describe_devices(device.resource, 1, device.numa_nodes).removeprefix("1 ")
        yield "device", f"{device.id}: {where}{'' if device.healthy else ', unhealthy'}"
    if c.pressure_seconds:
        yield "stalled", ", ".join(f"{k} {_seconds(v)}" for k, v in c.pressure_seconds.items())
    for io in c.block_io or ():
        yield io.device, f"{_bytes(io.read_bytes)} read, {_bytes(io.written_bytes)} written"
    if calls := c.process_io:
        yield "read()", f"{_bytes(calls.read_bytes)} in {counted(calls.read_calls, 'call')}"
        yield "write()", f"{_bytes(calls.written_bytes)} in {counted(calls.write_calls, 'call')}"
        if calls.open_files:
            yield (
                "open files",
                ", ".join(f"{n} on {mount}" for mount, n in calls.open_files.items()),
            )


def _process_row(p: Process) -> tuple[str, ...]:
    threads, last = (UNKNOWN if value is None else str(value) for value in (p.threads, p.last_cpu))
    figures = threads, _seconds(p.cpu_seconds), _bytes(p.resident_bytes), last
    return str(p.pid), p.container, p.name, p.status or UNKNOWN, *figures


def _say_findings(findings: Sequence[Finding]) -> None:
    for kind, group in groupby(findings, lambda finding: finding.kind):
        say()
        say(kind.replace("_", " "), style="bold")
        rows = (
            ("", f"{f.pod}{f' ({f.container})' if f.container else ''}: {f.message}") for f in group
        )
        say_table(("", ""), rows, show_headings=False)


def _cpus(cpus: CpuSet | None) -> str:
    return UNKNOWN if cpus is None else str(cpus)


def _bytes(count: int | None) -> str:
    return UNKNOWN if count is None else format_bytes(count)


def _seconds(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else f"{seconds:.1f}s"
