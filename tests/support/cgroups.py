"""Generated cgroup trees: U, V and the static H are pods, A and B containers, S a sandbox."""

U, V = "7c1e52aa-03bd-4f6e-9a41-d2c08b5e77f3", "0f9d1c3e-5a7b-4c2d-8e6f-1a2b3c4d5e6f"
U_ = U.replace("-", "_")
H = "5be0a4c97d1f3e6288ac40f19d7b2e35"
A, B, S = "a1" * 32, "b2" * 32, "5e" * 32
POD = f"kubepods.slice/kubepods-pod{U_}.slice"


def scope(id):
    return f"{POD}/cri-containerd-{id}.scope"


def the_pod(tree):
    (pod,) = tree.scan().pods
    return pod


def the_container(tree):
    (container,) = the_pod(tree).containers
    return container


def containers(pod):
    return {container.id: str(container.cpus) for container in pod.containers}


def kinds(node):
    return {finding.kind for finding in node.findings}
