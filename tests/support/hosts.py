"""Generated host trees, for tests and benchmarks."""

import hashlib
import json
import shutil
import uuid
from pathlib import Path

from numafit.collectors.host import Host
from numafit.collectors.scan import Scanner
from numafit.machine.cpuset import CpuSet
from numafit.machine.topology import regular_topology

# CPUs 0-15, L3 caches of four, NUMA nodes of eight.
SMALL = regular_topology(2, 1, 2, 4, 1)
CGROUPS = "sys/fs/cgroup"
_PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull avg10=0.00 total=9"


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def container_id(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Tree:
    """A host root with a machine and an empty cgroup v2 mount."""

    def __init__(self, root, topology=SMALL, v2=True):
        self.root, self.topology, self.entries = Path(root), topology, {}
        cpus = self.root / "sys/devices/system/cpu"
        write(cpus, {"online": topology.cpus})
        for name, groups in (
            ("topology/thread_siblings_list", topology.cores),
            ("topology/core_siblings_list", topology.packages),
            ("cache/index3/shared_cpu_list", topology.l3),
        ):
            write(cpus, {f"cpu{cpu}/{name}": group for group in groups for cpu in group})
        write(cpus, {f"cpu{cpu}/cache/index3/level": 3 for cache in topology.l3 for cpu in cache})
        nodes = {f"node{node}/cpulist": held for node, held in topology.numa_nodes.items()}
        write(self.root / "sys/devices/system/node", nodes)
        if v2:
            self.cgroup("", {"cgroup.controllers": "cpuset cpu io memory"})

    def write(self, files):
        write(self.root, files)
        return self

    def cgroup(self, path, files):
        (self.root / CGROUPS / path).mkdir(parents=True, exist_ok=True)
        write(self.root / CGROUPS / path, files)
        return self

    def container(self, path, cpus, pids=(100,), more=None):
        procs = "\n".join(map(str, pids))
        return self.cgroup(
            path, {"cpuset.cpus.effective": cpus, "cgroup.procs": procs} | (more or {})
        )

    def link(self, uid, pod, container, id, namespace="default"):
        folder = self.root / "var/log/containers"
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{pod}_{namespace}_{container}-{id}"[:251] + ".log"
        (folder / name).symlink_to(f"/var/log/pods/{namespace}_{pod}_{uid}/{container}/0.log")
        return self

    def kubelet(self, reserved="0", entries=None, **state):
        """Its configuration, and its record of these CPU lists by UID and container."""
        config = {"cpuManagerPolicy": "static", "reservedSystemCPUs": reserved}
        self.write({"var/lib/kubelet/config.yaml": json.dumps(config)})
        self.entries = entries or {}
        return self.record(**state)

    def record(self, **state):
        held = (CpuSet.parse(cpus) for pod in self.entries.values() for cpus in pod.values())
        pool = str(self.topology.cpus - CpuSet.union(held))
        record = {"policyName": "static", "defaultCpuSet": pool, "entries": self.entries} | state
        self.write({"var/lib/kubelet/draft": json.dumps(record)})
        folder = self.root / "var/lib/kubelet"
        (folder / "draft").rename(folder / "cpu_manager_state")
        return self

    def add_pod(self, name, cpus=None, namespace="default", more=None, uid=None, container="app"):
        """A whole pod, in the order that kubelet makes one. Pinned if `cpus` are given."""
        uid = uid or str(uuid.uuid4())
        app, pause = container_id(uid), container_id(f"{uid}/pause")
        if cpus:
            self.entries[uid] = {container: cpus}
            self.record()
        everything, draft = str(self.topology.cpus), self.root / "draft"
        write(draft, self._accounts(everything, ""))
        write(draft / f"cri-containerd-{pause}.scope", self._accounts(everything, "0"))
        limits = {"memory.max": 1 << 30, "cpu.max": "max 100000" if cpus else "50000 100000"}
        files = self._accounts(cpus or everything, "0\n0") | limits | (more or {})
        write(draft / f"cri-containerd-{app}.scope", files)
        folder = self.pod_folder(uid, pinned=bool(cpus))
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(folder)
        self.link(uid, name, container, app, namespace)
        return uid

    def remove_pod(self, uid):
        self.pod_folder(uid, pinned=uid in self.entries).rename(self.root / "gone")
        shutil.rmtree(self.root / "gone")
        for link in (self.root / "var/log/containers").glob(f"*-{container_id(uid)}.log"):
            link.unlink()
        if self.entries.pop(uid, None):
            self.record()

    def pod_folder(self, uid, pinned=True):
        parent = "kubepods" if pinned else "kubepods-burstable.slice/kubepods-burstable"
        return self.root / CGROUPS / f"kubepods.slice/{parent}-pod{uid.replace('-', '_')}.slice"

    def app_folder(self, uid):
        return (
            self.pod_folder(uid, uid in self.entries) / f"cri-containerd-{container_id(uid)}.scope"
        )

    def scan(self):
        return Scanner(Host(self.root)).scan()

    def _accounts(self, cpus, procs):
        nodes = self.topology.numa_nodes
        per_node = " ".join(f"N{node}=1048576" for node in nodes)
        others = ("kernel_stack", "pagetables", "shmem", "file_mapped", "file_dirty", "slab")
        return {
            "cgroup.procs": procs,
            "cpuset.cpus.effective": cpus,
            "cpuset.mems.effective": CpuSet.of(nodes),
            "cpu.stat": "usage_usec 8000000\nuser_usec 6000000\nsystem_usec 2000000\n"
            "nr_periods 90\nnr_throttled 4\nthrottled_usec 250000",
            "cpu.max": "max 100000",
            "cpu.weight": 1,
            "memory.current": 50 << 20,
            "memory.peak": 60 << 20,
            "memory.max": "max",
            "memory.events": "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0",
            "memory.numa_stat": "\n".join(f"{key} {per_node}" for key in ("anon", "file", *others)),
            "hugetlb.2MB.current": 0,
            "hugetlb.2MB.max": 0,
            "io.stat": "8:0 rbytes=4096 wbytes=8192 rios=1 wios=2 dbytes=0 dios=0",
            **{f"{resource}.pressure": _PRESSURE for resource in ("cpu", "memory", "io")},
        }
