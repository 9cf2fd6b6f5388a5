"""Kubernetes objects as tests need them."""


def pod(name, cpu, memory="1Gi", *, labels=None, annotations=None, namespace="default", **spec):
    """A Guaranteed pod for our scheduler: pinned if `cpu` is whole. Keywords go into its spec."""
    amounts = {"cpu": str(cpu), "memory": memory}
    container = {
        "name": "app",
        "image": "example.invalid/app:1",
        "resources": {"requests": amounts, "limits": amounts},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels or {},
            "annotations": annotations or {},
        },
        "spec": {"schedulerName": "numafit", "containers": [container], **spec},
    }


def node(name, cpu, memory="512Gi", labels=None):
    """A Ready node that no kubelet stands behind."""
    amounts = {"cpu": str(cpu), "memory": memory, "pods": "250"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "status": {
            "capacity": amounts,
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    }


def node_of(pod):
    return pod["spec"].get("nodeName")


def why_pending(pod):
    """What `kubectl describe` says about a pod that has no node."""
    conditions = pod["status"].get("conditions", [])
    return "".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")
