"""The CPUs and memory nodes of the container that we run in."""

import re

from numafit.collectors.cgroup_files import CgroupFiles
from numafit.collectors.cgroup_tree import MOUNT, own_path, read_mounts
from numafit.collectors.host import Host
from numafit.errors import InputError
from numafit.machine.cpuset import CpuSet
from numafit.machine.topology import Topology


def read_own_cpuset(host: Host, topology: Topology) -> tuple[CpuSet, CpuSet | None]:
    """The mount's root is the host's in a privileged pod, so go by /proc/self/cgroup."""
    mounts = read_mounts(host)
    base, path = mounts.of("cpuset") or MOUNT, own_path(host, mounts)
    if path is not None and "/.." not in path and host.names(base):
        # Without a cgroup namespace, a container's mount starts at its own cgroup.
        if not host.exists(base + path):
            path = ""
        files = CgroupFiles(host, mounts, base)
        if cpus := files.cpus(path, topology.cpus):
            return cpus & topology.cpus, files.mems(path, CpuSet.of(topology.numa_nodes))
    status = dict(
        re.findall(r"(Cpus|Mems)_allowed_list:\s*(\S+)", host.read("/proc/self/status") or "")
    )
    if "Cpus" not in status:
        raise InputError(
            "cannot tell this container's CPUs: neither its cgroup nor /proc is visible"
        )
    mems = CpuSet.parse(status["Mems"]) if "Mems" in status else None
    return CpuSet.parse(status["Cpus"]) & topology.cpus, mems
