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


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def why_pending(pod):
    """What `kubectl describe` says about a pod that has no node."""
    conditions = pod["status"].get("conditions", [])
    return "".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")


def replicated(kind, template, replicas=1, **spec):
    """A ReplicaSet or a StatefulSet of such pods, named after the template."""
    meta = template["metadata"]
    labels = {"app": meta["name"]}
    pod_template = {
        "metadata": {"labels": labels, "annotations": meta["annotations"]},
        "spec": template["spec"],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": meta["name"], "namespace": meta["namespace"]},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": pod_template,
            **spec,
        },
    }


def custom_resource_definition(group, version, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
