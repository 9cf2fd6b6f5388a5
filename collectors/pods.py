"""A pod, put together from its cgroups, its log links and its processes."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from numafit.collectors.cgroup_files import CgroupFiles, Members
from numafit.collectors.cgroup_tree import PodFolders, PodTree, find_containers
from numafit.collectors.devices import block_device_name, devices_worked
from numafit.collectors.host import Host
from numafit.collectors.log_links import LogLink
from numafit.collectors.proc import Proc
from numafit.machine.cpuset import CpuSet
from numafit.machine.topology import Topology
from numafit.observe.node import BlockIo, Container, Device, Pod

_SANDBOX_PROGRAMS = ("pause", "pod", "runsc", "runsc-sandbox", "runsc-gofer", "gvisor_sentry")


class PodReader:
    """Lives for one scan, so that nothing it learns can go stale."""

    def __init__(
        self,
        host: Host,
        tree: PodTree,
        topology: Topology,
        devices: tuple[Device, ...],
        links: Iterable[LogLink],
        pod_names: dict[str, tuple[str, str]],
    ) -> None:
        self._host, self._tree, self._topology, self._devices = host, tree, topology, devices
        self._files, self._proc = CgroupFiles(host, tree.mounts, tree.base), Proc(host)
        self._nodes, self._pod_names = CpuSet.of(topology.numa_nodes), pod_names
        self._disk_name = cache(partial(block_device_name, host))
        self._by_id: dict[str, LogLink] = {}
        self._by_uid: dict[str | None, list[LogLink]] = defaultdict(list)
        for link in links:
            self._by_id[link.id] = link
            self._by_uid[link.uid].append(link)

    def read(self, folders: PodFolders) -> Pod | None:
        """None if it vanished meanwhile. What is exclusive is for the caller to judge."""
        paths, kata = find_containers(self._host, self._tree.base, folders)
        links = {id: link for id in paths if (link := self._link(id, folders.uid))}
        pod_links = [*links.values(), *self._by_uid.get(folders.uid, ())]
        running = {
            id: members
            for id, path in paths.items()
            if (members := self._files.members(path)) and members.pids != []
        }
        unlinked = {id: (paths[id], members) for id, members in running.items() if id not in links}
        sandboxes = self._sandboxes(unlinked, folders.qos, bool(pod_links))
        read = (
            self._container(id, paths[id], members, links.get(id))
            for id, members in running.items()
            if id not in sandboxes
        )
        containers = _one_for_each_name(filter(None, read))
        gvisor = [paths[id] for id in sandboxes if not containers and self._does_work(running[id])]
        machine = kata or next(iter(gvisor), None)
        totals = self._totals(folders, containers)
        if not any(map(self._files.exists, [*folders.paths, *folders.strays.values()])):
            return None
        namespace, name = self._pod_names.get(folders.uid, (None, None))
        if pod_links:
            namespace, name = pod_links[0].namespace, pod_links[0].pod
        return Pod(
            uid=folders.uid,
            namespace=namespace,
            name=name,
            qos=folders.qos,
            sandboxed=machine is not None,
            sandbox_cpus=self._cpus([machine]) if machine else None,
            containers=() if kata else containers,
            **totals,
        )

    def _totals(self, folders: PodFolders, containers: tuple[Container, ...]) -> dict[str, Any]:
        """The pod's own counters, unless its containers are kept outside its cgroup."""
        totals = summed = _summed(containers)
        if folders.paths and not folders.strays:
            totals = self._files.totals(folders.paths[0])
        # v1 counts a kill only where it happened; v2's pod also remembers replaced containers.
        kills = [count for count in (totals["oom_kills"], summed["oom_kills"]) if count is not None]
        roots = [*folders.paths[:1], *folders.strays.values()]
        cached = [size for size in map(self._files.reclaimable_memory, roots) if size is not None]
        return totals | {
            "oom_kills": max(kills, default=None),
            "memory_reclaimable_bytes": sum(cached) if cached else None,
        }

    def _link(self, id: str, uid: str) -> LogLink | None:
        cut = (link for link in self._by_uid.get(uid, ()) if link.id and id.startswith(link.id))
        return self._by_id.get(id) or next(cut, None)

    def _sandboxes(
        self, unlinked: dict[str, tuple[str, Members]], qos: str, pod_has_links: bool
    ) -> set[str]:
        """A sandbox has no log link, but nor has a container yet, or where links are unseen."""
        sure, possible = set(), set()
        for id, (path, members) in unlinked.items():
            program = self._program(members)
            if program in _SANDBOX_PROGRAMS:
                sure.add(id)
            elif self._files.memory_limit(path) is not None:
                continue
            elif pod_has_links and len(unlinked) == 1:
                sure.add(id)
            else:
                inherits_cpus = self._cpus([path]) == self._cpus([path.rpartition("/")[0]])
                weightless = qos != "BestEffort" and self._files.has_least_weight(path)
                if weightless or (pod_has_links and inherits_cpus):
                    sure.add(id)
                elif inherits_cpus and program is None:
                    possible.add(id)
        if not sure and len(possible) == 1 and len(unlinked) > 1:
            return possible
        return sure

    def _program(self, members: Members) -> str | None:
        return self._proc.name(members.pids[0]) if members.pids and members.pids[0] else None

    def _does_work(self, sandbox: Members) -> bool:
        """An ordinary sandbox is one process that sleeps; gVisor's runs the whole pod."""
        return len(sandbox.pids or ()) > 1 or self._program(sandbox) not in (None, "pause", "pod")

    def _cpus(self, paths: list[str]) -> CpuSet | None:
        online = self._topology.cpus
        sets = [self._files.cpus(path, online) for path in paths]
        if None in sets:
            return None
        return (CpuSet.union(filter(None, sets)) & online) or None

    def _container(
        self, id: str, path: str, members: Members, link: LogLink | None
    ) -> Container | None:
        pids = tuple(sorted(filter(None, members.pids))) if members.pids else ()
        if 1 in pids and os.getpid() in pids:
            pids = ()  # our own container, numbered by its own PID namespace and not the host's
        fields = self._files.accounts(path, members.files)
        process_io, held_open = self._proc.io(pids)
        started = self._proc.started(pids[0]) if pids else None
        block_io = fields.pop("block_io")
        container = Container(
            id=id,
            name=link.container if link else None,
            cpus=self._cpus(members.homes),
            mems=self._files.mems(members.homes[0], self._nodes),
            started=started or (link.created if link else None),
            pids=pids or None,
            process_count=len(members.pids) if members.pids else None,
            block_io=block_io and tuple(map(self._with_disk_name, block_io)),
            process_io=process_io,
            devices=devices_worked(self._devices, block_io or (), held_open),
            **fields,
        )
        return container if self._files.exists(path) else None

    def _with_disk_name(self, io: BlockIo) -> BlockIo:
        return replace(io, device=self._disk_name(io.device))


def _one_for_each_name(containers: Iterable[Container]) -> tuple[Container, ...]:
    """Across a restart, both the old cgroup and the new one exist for a moment."""
    ordered = sorted(containers, key=lambda c: (bool(c.process_count), c.started or 0, c.id))
    newest = {container.label: container for container in ordered}
    return tuple(newest[label] for label in sorted(newest))


def _summed(containers: tuple[Container, ...]) -> dict[str, Any]:
    totals = {}
    for field in ("cpu_seconds", "memory_bytes", "oom_kills"):
        values = [getattr(container, field) for container in containers]
        totals[field] = sum(values) if values and None not in values else None
    return totals
