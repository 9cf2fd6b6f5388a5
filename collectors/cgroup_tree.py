"""Where pods and containers are in the cgroup tree. The layout is detected on every scan."""

import re
from dataclasses import dataclass, field

from numafit.collectors.host import Host

MOUNT = "/sys/fs/cgroup"
_CONTROLLERS = ("cpuset", "memory", "cpu", "cpuacct", "pids", "hugetlb", "blkio")
_DEEPEST_POD = 12

_SYSTEMD_POD = re.compile(
    r"(?:.*-)?kubepods(?:-(?P<qos>burstable|besteffort))?-pod(?P<uid>[0-9a-zA-Z_]+)\.slice"
    r"(?::[a-z-]+:(?P<container>[0-9a-f]{64}))?"
)
_CGROUPFS_POD = re.compile(r".*/kubepods(?:/(?P<qos>burstable|besteffort))?/pod(?P<uid>[\w-]+)")
_CONTAINER = re.compile(
    r"(?:(?:cri-containerd|containerd|crio|docker)-)?([0-9a-f]{64})(?:\.scope)?"
)
_QOS = {None: "Guaranteed", "burstable": "Burstable", "besteffort": "BestEffort"}


@dataclass(frozen=True)
class Mounts:
    """Each controller's folder. On a hybrid host some are v1 and the rest fall to `unified`."""

    v1: dict[str, str]
    unified: str | None

    def of(self, controller: str) -> str | None:
        return self.v1.get(controller, self.unified)


@dataclass(slots=True)
class PodFolders:
    """Paths are below the mount, and the same under every controller."""

    uid: str
    qos: str
    paths: list[str] = field(default_factory=list)  # several after a change of driver
    strays: dict[str, str] = field(default_factory=dict)  # containers kept elsewhere, by id


@dataclass(frozen=True)
class PodTree:
    mounts: Mounts
    base: str  # the mount that was walked
    pods: dict[str, PodFolders]
    parents: list[str]  # the paths in which a new pod can appear
    has_kubepods: bool


def read_mounts(host: Host) -> Mounts:
    if host.read(f"{MOUNT}/cgroup.controllers") is not None:
        return Mounts({}, MOUNT)
    folders = host.folders(MOUNT)
    v1 = {c: f"{MOUNT}/{name}" for name in folders for c in name.split(",") if c in _CONTROLLERS}
    if "unified" in folders:
        return Mounts(v1, f"{MOUNT}/unified")
    return Mounts(v1, None if v1 else MOUNT)


def find_pods(host: Host) -> PodTree:
    mounts = read_mounts(host)
    trees = []
    for base in dict.fromkeys(filter(None, map(mounts.of, _CONTROLLERS[:3]))):
        trees.append(_walk(host, mounts, base))
        if trees[-1].pods:
            return trees[-1]
    return trees[0] if trees else PodTree(mounts, MOUNT, {}, [""], False)


def _walk(host: Host, mounts: Mounts, base: str) -> PodTree:
    pods: dict[str, PodFolders] = {}
    parents, has_kubepods, pending = {""}, False, [""]
    while pending:
        parent = pending.pop()
        for name in host.folders(base + parent):
            path = f"{parent}/{name}"
            match = _SYSTEMD_POD.fullmatch(name) or _CGROUPFS_POD.fullmatch(path)
            if match is None:
                if "kubepods" in path:
                    has_kubepods = True
                    parents.add(path)
                if path.count("/") < _DEEPEST_POD:
                    pending.append(path)
                continue
            parents.add(parent)
            uid = match["uid"].replace("_", "-")
            pod = pods.setdefault(uid, PodFolders(uid, _QOS[match["qos"]]))
            if container := match.groupdict().get("container"):
                pod.strays.setdefault(container, path)
            else:
                pod.paths.append(path)
    return PodTree(mounts, base, pods, sorted(parents), has_kubepods or bool(pods))


def find_containers(host: Host, base: str, pod: PodFolders) -> tuple[dict[str, str], str | None]:
    """Paths by container id, sandboxes included; and the path of a Kata virtual machine."""
    containers, machine = dict(pod.strays), None
    for path in sorted(pod.paths, key=len):
        for name in host.folders(base + path):
            if match := _CONTAINER.fullmatch(name):
                containers.setdefault(match[1], f"{path}/{name}")
            elif name.startswith("kata_"):
                machine = f"{path}/{name}"
    return containers, machine


def own_path(host: Host, mounts: Mounts, pid: str = "self") -> str | None:
    """A process's cgroup in the hierarchy that has its cpuset."""
    wanted = "cpuset" if "cpuset" in mounts.v1 else ""  # v2's line names no controller
    for line in (host.read(f"/proc/{pid}/cgroup") or "").splitlines():
        # The path may hold colons of its own.
        controllers, _, path = line.partition(":")[2].partition(":")
        if wanted in controllers.split(","):
            return path.rstrip("/")
    return None


def hides_pods(host: Host, mounts: Mounts) -> bool:
    """Whether some process lives outside the mounted tree, as from a private cgroup namespace."""
    pids = [name for name in host.folders("/proc") if name.isdecimal()]
    return any((own_path(host, mounts, pid) or "").startswith("/..") for pid in pids)
