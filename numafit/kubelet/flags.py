"""Kubelet's command-line flags, as the configuration keys that they override."""

import re
from typing import Any

# Flags that say where things are keep their own names.
PLACES = ("config", "config-dir", "root-dir")

_VALUES = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
}
_MAPS = {
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "feature-gates": "featureGates",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
    "topology-manager-policy-options": "topologyManagerPolicyOptions",
}
CONFIG_KEYS = (*_VALUES.values(), *_MAPS.values())

# k3s and RKE2 wrap each flag: --kubelet-arg=cpu-manager-policy=static.
_FLAG = re.compile(
    r"""--(?:kubelet-arg[=\s]+["']?(?:--)?)?([a-z-]+)(?:=|[ \t]+(?!-))["']?([^\s"']*)"""
)


def parse_flags(text: str) -> dict[str, Any]:
    """Find the flags that bear on placement in a command line or a file of them."""
    config: dict[str, Any] = {}
    for name, value in _FLAG.findall(re.sub(r"(?m)^\s*#.*", "", text)):
        if name in _MAPS:
            pairs = (pair.partition("=") for pair in value.split(",") if pair)
            config.setdefault(_MAPS[name], {}).update({key: held for key, _, held in pairs})
        elif name in _VALUES or name in PLACES:
            config[_VALUES.get(name, name)] = value
    return config


def overridden(config: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A flag replaces its whole key, except that feature gates add up."""
    gates = [side.get("featureGates") for side in (config, flags)]
    if isinstance(gates[0], dict) and isinstance(gates[1], dict):
        return config | flags | {"featureGates": gates[0] | gates[1]}
    return config | flags
