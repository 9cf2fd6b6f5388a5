"""One cgroup's files, in v1's or v2's spelling (the kernel's admin-guide/cgroup-v2)."""

import os
import re
from dataclasses import dataclass
from typing import Any

from numafit.collectors.cgroup_tree import Mounts
from numafit.collectors.host import Host, Listing
from numafit.errors import InputError
from numafit.machine.cpuset import CpuSet
from numafit.observe.node import BlockIo, Hugepages, NumaMemory

# v1 spells "no limit" as the largest multiple of the page size below 2^63.
_NO_LIMIT = 1 << 62
_DEEPEST_CHILD = 16
_NEAR_LIMIT = 0.8

_CPUS = ("cpuset.effective_cpus", "cpuset.cpus", "effective_cpus", "cpus")
_MEMS = ("cpuset.effective_mems", "cpuset.mems", "effective_mems", "mems")
_NUMA_V2 = re.compile(r"^(anon|file) (.*)$", re.MULTILINE)
_NUMA_V1 = re.compile(r"^(?:hierarchical_)?(anon|file)=[0-9]+ (.*)$", re.MULTILINE)
_PER_NODE = re.compile(r"N([0-9]{1,5})=([0-9]{1,20})")
_IO_V2 = re.compile(r"^([0-9]+:[0-9]+) .*?rbytes=([0-9]{1,20}) wbytes=([0-9]{1,20})", re.MULTILINE)
_IO_V1 = re.compile(r"^([0-9]+:[0-9]+) Read ([0-9]{1,20})\n\1 Write ([0-9]{1,20})", re.MULTILINE)

Fields = dict[str, Any]  # keyword arguments of a `Container` or a `Pod`


@dataclass(frozen=True, slots=True)
class Members:
    """Who lives in a cgroup and below it."""

    pids: list[int] | None  # 0 stands for a process outside our PID namespace
    homes: list[str]  # the paths whose cpusets, together, are theirs
    files: list[str]


class CgroupFiles:
    """Methods take a path below the mount."""

    def __init__(self, host: Host, mounts: Mounts, base: str) -> None:
        self._host, self._mounts, self._base = host, mounts, base
        self._cpuset, self._cpu, self._memory = map(mounts.of, ("cpuset", "cpu", "memory"))

    def members(self, path: str) -> Members | None:
        listing = self._host.listing(self._base + path)
        if listing is None or not (listing.others or listing.folders):
            return None
        pids: list[int] | None = None
        populated, paths = [], self._with_descendants(path, listing)
        for here in paths:
            if (text := self._host.read(f"{self._base}{here}/cgroup.procs")) is not None:
                found = [int(word) for word in text.split() if word.isdecimal()]
                pids = (pids or []) + found
                if found:
                    populated.append(here)
        if pids == [] and self._base != self._mounts.unified:
            # v1 hides processes of other PID namespaces altogether; only the count knows of them.
            counter = self._mounts.v1.get("pids")
            if not counter or self._host.number(f"{counter}{path}/pids.current") != 0:
                pids = None
        # CRI-O with crun keeps the processes, and the cpuset, one level down.
        homes = populated if populated and populated[0] != path else [path]
        # CRI-O puts exclusive CPUs in this child. As a partition, it takes them from its parent.
        homes += [here for here in paths if here.endswith("/cgroup-child")]
        return Members(pids, homes, listing.others)

    def exists(self, path: str) -> bool:
        return self._host.exists(self._base + path)

    def cpus(self, path: str, online: CpuSet) -> CpuSet | None:
        return self._inherited(path, ("cpuset.cpus.effective", "cpuset.cpus"), _CPUS, online)

    def mems(self, path: str, nodes: CpuSet) -> CpuSet | None:
        return self._inherited(path, ("cpuset.mems.effective", "cpuset.mems"), _MEMS, nodes)

    def has_least_weight(self, path: str) -> bool:
        if "cpu" in self._mounts.v1:
            return self._host.number(f"{self._cpu}{path}/cpu.shares") == 2
        return self._host.number(f"{self._cpu}{path}/cpu.weight") == 1

    def memory_limit(self, path: str) -> int | None:
        name = "memory.limit_in_bytes" if "memory" in self._mounts.v1 else "memory.max"
        return _limit(self._read(self._memory, path, name))

    def reclaimable_memory(self, path: str) -> int | None:
        """Inactive page cache, which kubelet leaves out of the working set."""
        key = "\ntotal_inactive_file " if "memory" in self._mounts.v1 else "\ninactive_file "
        return _field("\n" + self._read(self._memory, path, "memory.stat"), key)

    def totals(self, path: str) -> Fields:
        """A pod's counters. They include its children's, so nothing is added up."""
        stat = "" if "cpuacct" in self._mounts.v1 else self._read(self._cpu, path, "cpu.stat")
        return {"cpu_seconds": self._cpu_seconds(path, stat), **self._memory_use(path)}

    def accounts(self, path: str, files: list[str]) -> Fields:
        """A container's use and limits."""
        return {
            **self._cpu_accounts(path),
            **self._memory_accounts(path),
            "hugepages": self._hugepages(path, files),
            "pressure_seconds": self._pressure(path),
            "block_io": self._block_io(path),
        }

    def _with_descendants(self, path: str, listing: Listing) -> list[str]:
        paths, level = [path], [f"{path}/{name}" for name in listing.folders]
        for _ in range(_DEEPEST_CHILD):
            if not level:
                break
            paths += level
            level = [f"{p}/{name}" for p in level for name in self._host.folders(self._base + p)]
        return paths

    def _read(self, mount: str | None, path: str, name: str) -> str:
        return (mount and self._host.read(f"{mount}{path}/{name}")) or ""

    def _inherited(
        self, path: str, v2: tuple[str, ...], v1: tuple[str, ...], everything: CpuSet
    ) -> CpuSet | None:
        """A cgroup without a set of its own has its nearest ancestor's."""
        names = v1 if "cpuset" in self._mounts.v1 else v2
        while self._cpuset:
            for name in names:
                file = f"{self._cpuset}{path}/{name}"
                try:
                    if found := CpuSet.parse(self._host.read(file) or ""):
                        return found
                except InputError as error:
                    self._host.failures[file] = str(error)
                if file in self._host.failures:
                    return None
            if not path:
                break
            path = path.rpartition("/")[0]
        return everything

    def _cpu_seconds(self, path: str, stat: str) -> float | None:
        if mount := self._mounts.v1.get("cpuacct"):
            return _scaled(self._host.number(f"{mount}{path}/cpuacct.usage"), 1e9)
        return _scaled(_field(stat, "usage_usec "), 1e6)

    def _cpu_accounts(self, path: str) -> Fields:
        stat = self._read(self._cpu, path, "cpu.stat")
        if "cpu" in self._mounts.v1:
            throttled = _scaled(_field(stat, "throttled_time "), 1e9)
            quota = self._read(self._cpu, path, "cpu.cfs_quota_us").strip()
            period = self._read(self._cpu, path, "cpu.cfs_period_us") if quota.isdecimal() else ""
        else:
            throttled = _scaled(_field(stat, "throttled_usec "), 1e6)
            quota, _, period = self._read(self._cpu, path, "cpu.max").partition(" ")
        length = _field(period, "")
        return {
            "cpu_seconds": self._cpu_seconds(path, stat),
            "cpu_limit": int(quota) / length if quota.isdecimal() and length else None,
            "cpu_periods": _field(stat, "nr_periods "),
            "throttled_periods": _field(stat, "nr_throttled "),
            "throttled_seconds": throttled,
        }

    def _memory_use(self, path: str) -> Fields:
        v1 = "memory" in self._mounts.v1
        used = self._read(self._memory, path, "memory.usage_in_bytes" if v1 else "memory.current")
        events = self._read(self._memory, path, "memory.oom_control" if v1 else "memory.events")
        return {"memory_bytes": _field(used, ""), "oom_kills": _field(events, "oom_kill ")}

    def _memory_accounts(self, path: str) -> Fields:
        v1, mount = "memory" in self._mounts.v1, self._memory
        fields = self._memory_use(path)
        limit = self.memory_limit(path)
        peak = self._read(mount, path, "memory.max_usage_in_bytes" if v1 else "memory.peak")
        if limit and (fields["memory_bytes"] or 0) >= limit * _NEAR_LIMIT:
            fields["memory_reclaimable_bytes"] = self.reclaimable_memory(path)
        fields["memory_limit_bytes"], fields["memory_peak_bytes"] = limit, _field(peak, "")
        fields["memory_by_numa_node"] = self._numa_memory(path, v1)
        return fields

    def _numa_memory(self, path: str, v1: bool) -> dict[int, NumaMemory] | None:
        text = self._read(self._memory, path, "memory.numa_stat")
        # On v1 the hierarchical lines come last, and so win. v2 has some 30 lines after ours.
        lines = dict(_NUMA_V1.findall(text) if v1 else _first_lines(text))
        if "anon" not in lines:
            return None
        unit = self._page_size(path) if v1 else 1
        file = dict(_PER_NODE.findall(lines.get("file", "")))
        return {
            int(node): NumaMemory(int(anon) * unit, int(file.get(node, 0)) * unit)
            for node, anon in _PER_NODE.findall(lines["anon"])
        } or None

    def _page_size(self, path: str) -> int:
        """v1's "no limit" is 2^63 less one page, which tells the size in a capture too."""
        for folder in ("", path):
            limit = self._host.number(f"{self._memory}{folder}/memory.limit_in_bytes")
            page = (1 << 63) - (limit or 0)
            if page in (4096, 16_384, 65_536):
                return page
        return os.sysconf("SC_PAGE_SIZE")

    def _hugepages(self, path: str, files: list[str]) -> dict[str, Hugepages] | None:
        mount = self._mounts.of("hugetlb")
        usage_suffix, limit_suffix = ".current", ".max"
        if mount and "hugetlb" in self._mounts.v1:
            usage_suffix, limit_suffix = ".usage_in_bytes", ".limit_in_bytes"
            files = self._host.names(mount + path)
        sizes = [name.split(".")[1] for name in files if name.endswith(f"B{usage_suffix}")]
        pages = {}
        for size in sorted(sizes):
            count = _field(self._read(mount, path, f"hugetlb.{size}{usage_suffix}"), "")
            limit = _limit(self._read(mount, path, f"hugetlb.{size}{limit_suffix}"))
            if count is not None and (count or limit):
                pages[size] = Hugepages(count, limit)
        return pages if sizes else None

    def _pressure(self, path: str) -> dict[str, float] | None:
        stalls = {}
        for resource in ("cpu", "memory", "io"):
            total = _field(self._read(self._mounts.unified, path, f"{resource}.pressure"), "total=")
            if total is not None:
                stalls[resource] = total / 1e6
        return stalls or None

    def _block_io(self, path: str) -> tuple[BlockIo, ...] | None:
        if mount := self._mounts.v1.get("blkio"):
            # Many kernels count nothing here unless a throttle is set, so nothing is unknown.
            name = "blkio.throttle.io_service_bytes_recursive"
            listed = _IO_V1.findall(self._read(mount, path, name))
            rows = [(disk, read, wrote) for disk, read, wrote in listed if int(read) or int(wrote)]
            if not rows:
                return None
        elif (text := self._host.read(f"{self._mounts.unified}{path}/io.stat")) is not None:
            rows = _IO_V2.findall(text)
        else:
            return None
        return tuple(BlockIo(device, int(read), int(wrote)) for device, read, wrote in sorted(rows))


def _first_lines(text: str) -> dict[str, str]:
    lines = {}
    for match in _NUMA_V2.finditer(text):
        lines[match[1]] = match[2]
        if len(lines) == 2:
            break
    return lines


def _field(text: str, key: str) -> int | None:
    """The number between the first `key` and the end of its line."""
    try:
        return int((text.partition(key)[2] if key else text).partition("\n")[0])
    except ValueError:
        return None


def _limit(text: str) -> int | None:
    limit = _field(text, "")
    return limit if limit is not None and 0 <= limit < _NO_LIMIT else None


def _scaled(count: int | None, per_second: float) -> float | None:
    return None if count is None else count / per_second
