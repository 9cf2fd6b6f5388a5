"""A host with the memory manager and device plugins, from what a real kubelet wrote and replied.

`lab-trainer` has two GPUs on NUMA node 0, `lab-staged` three on node 1, two of them through a
finished init container. `gpu1` is unhealthy. In `later`, `lab-trainer` has been deleted and the
held `gpu4` has turned unhealthy.
"""

import json
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.lab.machine import MEMORY_MANAGER, STUDY, STUDY_KUBELET
from tests.support.hosts import Tree
from tests.support.programs import FIXTURES

SAMPLES = FIXTURES / "kubelet-state"
UIDS = json.loads((SAMPLES / "pod_uids.json").read_text())
GPU = "example.com/gpu"


class DeviceHost:
    def __init__(self, root, checkpoint=True, policy="single-numa-node"):
        self.tree, self.has_checkpoint = Tree(root, STUDY), checkpoint
        self.folder = self.tree.root / "var/lib/kubelet"
        self.calls, self.refusals = Counter(), 0
        config = STUDY_KUBELET | MEMORY_MANAGER | {"topologyManagerPolicy": policy}
        self.tree.kubelet().write({"var/lib/kubelet/config.yaml": json.dumps(config)})
        for name in ("device-plugins", "pod-resources"):
            (self.folder / name).mkdir()
        for name, cpus, container in (
            ("lab-trainer", "1-8", "app0"),
            ("lab-staged", "29-30", "app2"),
            ("lab-odd", None, "app0"),
        ):
            self.tree.add_pod(name, cpus, uid=UIDS[name], container=container)
        self.show(SAMPLES)

    def show(self, samples):
        self.samples = samples
        files = {"cpu_manager_state": "", "memory_manager_state": ""}
        if self.has_checkpoint:
            files["kubelet_internal_checkpoint"] = "device-plugins"
        for name, subfolder in files.items():
            shutil.copy(samples / name, self.tree.root / "draft")
            (self.tree.root / "draft").rename(self.folder / subfolder / name)

    def move_on(self):
        self.tree.remove_pod(UIDS["lab-trainer"])
        self.show(SAMPLES / "later")

    @contextmanager
    def serving(self):
        """Kubelet's pod-resources socket, with its recorded replies."""

        def replying(name):
            def reply(_, context):
                self.calls[name] += 1
                if self.refusals:
                    self.refusals -= 1
                    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
                return (self.samples / f"pod_resources_{name}.pb").read_bytes()

            return grpc.unary_unary_rpc_method_handler(reply)

        methods = {"GetAllocatableResources": replying("allocatable"), "List": replying("list")}
        handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        server = grpc.server(ThreadPoolExecutor(1), handlers=[handler])
        server.add_insecure_port(f"unix:{self.folder}/pod-resources/kubelet.sock")
        server.start()
        try:
            yield self
        finally:
            server.stop(None).wait()


@contextmanager
def device_host(**how):
    """In a folder whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as root:
        yield DeviceHost(root, **how)
