"""Stand-ins for kubelets, for tests that need pod cgroups, which the lab's real ones do not make.

They give CPUs by our own model, so they prove nothing about predictions.
"""

import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from numafit.kube.podspec import parse_pod_spec
from numafit.kubelet.admission import predict
from numafit.kubelet.free import FreeResources
from numafit.kubelet.model import kubelet_model
from numafit.kubelet.settings import KubeletSettings
from numafit.machine.cpuset import CpuSet
from tests.lab import objects
from tests.support.hosts import Tree


@contextmanager
def pretend_kubelets(cluster, finish=lambda pod, tree, uid: None):
    """`finish` may return a status with which a pod that has just started ends.

    Yields a set of `app` labels. Pods that start with one are not Ready until it is taken out.
    """
    stop, held_back = threading.Event(), set()
    trees = {name: _tree(machine) for name, machine in cluster.machines.items()}

    def run():
        while not stop.wait(0.1):
            with suppress(OSError):
                pods = cluster.api.get("/api/v1/pods")["items"]
                for name, tree in trees.items():
                    own = [
                        p
                        for p in pods
                        if objects.node_of(p) == name and p["metadata"]["namespace"] != "numafit"
                    ]
                    _sync(cluster.api, tree, own, finish, held_back)

    (thread := threading.Thread(target=run)).start()
    try:
        yield held_back
    finally:
        stop.set()
        thread.join()


def _tree(machine):
    tree = Tree(machine.work / "host", machine.topology)
    (tree.root / "var/lib").mkdir(parents=True, exist_ok=True)
    (tree.root / "var/lib/kubelet").symlink_to(machine.work / "kubelet")
    return tree


def _sync(api, tree, pods, finish, held_back):
    live = {p["metadata"]["uid"] for p in pods if p["status"]["phase"] in ("Pending", "Running")}
    for uid in tree.entries.keys() - live:
        tree.remove_pod(uid)
    for pod in pods:
        meta = pod["metadata"]
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        is_ready = meta.get("labels", {}).get("app") not in held_back
        conditions = [{"type": "Ready", "status": str(is_ready)}]
        if meta.get("deletionGracePeriodSeconds"):
            api.call(
                "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            )
        elif pod["status"]["phase"] == "Pending" and meta["uid"] not in tree.entries:
            cpus = _next_cpus(tree, parse_pod_spec(pod["spec"]))
            name = pod["spec"]["containers"][0]["name"]
            tree.add_pod(
                meta["name"], str(cpus), meta["namespace"], uid=meta["uid"], container=name
            )
            running = {
                "phase": "Running",
                "startTime": datetime.now(UTC).strftime("%FT%TZ"),
                "conditions": conditions,
            }
            api.call(
                "PATCH", f"{path}/status", {"status": finish(pod, tree, meta["uid"]) or running}
            )
        elif pod["status"]["phase"] == "Running" and is_ready and not objects.is_ready(pod):
            api.call("PATCH", f"{path}/status", {"status": {"conditions": conditions}})


def _next_cpus(tree, request):
    reserved = CpuSet.parse("0")
    held = CpuSet.union(
        CpuSet.parse(cpus) for entry in tree.entries.values() for cpus in entry.values()
    )
    model = kubelet_model(tree.topology, KubeletSettings("static"), reserved)
    return predict(model, FreeResources(tree.topology.cpus - reserved - held), request).cpus
