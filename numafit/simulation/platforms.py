"""Which kubelet settings each platform accepts, and how it spells them."""

import json
from collections.abc import Callable
from typing import Any

import yaml
from msgspec import Struct

from numafit.kubelet.flags import as_flags

Config = dict[str, Any]  # keys of a KubeletConfiguration

_POLICIES = frozenset({"cpuManagerPolicy", "topologyManagerPolicy"})
_UNGATED = _POLICIES | {"reservedSystemCPUs", "cpuManagerPolicyOptions", "memoryManagerPolicy"}
_EVERY_KEY = _UNGATED | {"featureGates"}
_RESTART = (
    "On each node: drain it, stop {0}, change its configuration, delete cpu_manager_state,"
    " start {0} and uncordon. Running pods never change CPUs."
)


class Platform(Struct, frozen=True):
    title: str  # of the file that holds the settings
    spell: Callable[[Config], str]
    how: str  # to put them into force
    accepts: frozenset[str] = _EVERY_KEY
    reserves_memory: bool = False  # by itself, once the memory manager is on


def _yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False)


def _gke(config: Config) -> str:
    spelled = {}
    for key, value in config.items():
        if key in ("topologyManagerPolicy", "memoryManagerPolicy"):
            spelled[key.removesuffix("Policy")] = {"policy": value}
        else:
            spelled[key] = value
    return _yaml({"kubeletConfig": spelled})


def _aks(config: Config) -> str:
    return json.dumps(config, indent=2) + "\n"


def _eks(config: Config) -> str:
    if "reservedSystemCPUs" in config:
        # The node image sets both, and kubelet refuses either beside a list of CPUs.
        config = config | {"systemReservedCgroup": "", "kubeReservedCgroup": ""}
    header = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
    return _yaml(header | {"spec": {"kubelet": {"config": config}}})


def _bottlerocket(config: Config) -> str:
    lines = ["[settings.kubernetes]"]
    for key, value in config.items():
        # Its settings have the names of kubelet's flags, and the options are a list.
        (flag,) = as_flags({key: value})
        name = flag.removeprefix("--").partition("=")[0]
        lines.append(f"{name} = {json.dumps(list(value) if isinstance(value, dict) else value)}")
    return "\n".join(lines) + "\n"


def _openshift(config: Config) -> str:
    pool = {"matchLabels": {"pools.operator.machineconfiguration.openshift.io/worker": ""}}
    return _yaml(
        {
            "apiVersion": "machineconfiguration.openshift.io/v1",
            "kind": "KubeletConfig",
            "metadata": {"name": "cpu-pinning"},
            "spec": {"machineConfigPoolSelector": pool, "kubeletConfig": config},
        }
    )


def _rancher(name: str) -> Platform:
    def spell(config: Config) -> str:
        return _yaml({"kubelet-arg+": [flag.removeprefix("--") for flag in as_flags(config)]})

    title = f"/etc/rancher/{name}/config.yaml.d/90-cpu-pinning.yaml"
    return Platform(title, spell, _RESTART.format(name))


KUBEADM = Platform("KubeletConfiguration", _yaml, _RESTART.format("kubelet"))
_EKS = Platform(
    "NodeConfig, for Amazon Linux 2023",
    _eks,
    "Put this in the user data of the node group's launch template, and replace its nodes.",
)

# By the names that the chart has for them.
PLATFORMS = {
    "kubeadm": KUBEADM,
    "kubeadm-deb": KUBEADM,
    "kubeadm-rpm": KUBEADM,
    "kubespray": Platform(
        "Kubespray's group_vars",
        lambda config: _yaml({"kubelet_custom_flags": as_flags(config)}),
        KUBEADM.how,
    ),
    "gke": Platform(
        "Node system configuration",
        _gke,
        "Give this to the node pool with --system-config-from-file. GKE recreates its nodes.",
        _POLICIES | {"memoryManagerPolicy"},
        reserves_memory=True,
    ),
    "eks": _EKS,
    "al2023": _EKS,
    "bottlerocket": Platform(
        "Bottlerocket's user data",
        _bottlerocket,
        "Put this in the nodes' user data, and replace them. The uncore cache option needs"
        " Bottlerocket 1.51.",
        _UNGATED,
    ),
    "aks": Platform(
        "linuxkubeletconfig.json",
        _aks,
        "Give this to `az aks nodepool add --kubelet-config`, with the keys that the old pool has,"
        " and move the pods to the new pool.",
        _POLICIES,
    ),
    "k3s": _rancher("k3s"),
    "rke2": _rancher("rke2"),
    "openshift": Platform(
        "KubeletConfig",
        _openshift,
        "Apply this, or change the PerformanceProfile if the pool has one. OpenShift drains and"
        " reboots its nodes.",
        _UNGATED,
    ),
    "microk8s": Platform(
        "/var/snap/microk8s/current/args/kubelet",
        lambda config: "\n".join(as_flags(config)) + "\n",
        _RESTART.format("MicroK8s"),
    ),
    "talos": Platform(
        "A patch of the machine's configuration",
        lambda config: _yaml({"machine": {"kubelet": {"extraConfig": config}}}),
        "On each node: drain it, delete cpu_manager_state, apply this with `talosctl patch"
        " machineconfig`, and uncordon.",
    ),
}
