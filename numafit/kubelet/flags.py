"""Kubelet's command-line flags, as the configuration keys that they override."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numafit.errors import InputError
from numafit.kubelet.layers import Layer

# Flags that say where things are keep their own names.
PATH_FLAGS = ("config", "config-dir", "root-dir")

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
CONFIG_KEYS = (*_VALUES.values(), *_MAPS.values(), "reservedMemory")

_COMMENT = re.compile(r"(^|\s)#.*")  # shlex would also take a `#` inside a word for one


class Argument(NamedTuple):
    """One word of a command line, and the file that it came from."""

    text: str
    origin: str


def split_arguments(text: str, origin: str) -> list[Argument]:
    """The words of a command line, with quotes read as a shell or systemd reads them."""
    text = _COMMENT.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return [Argument(word, origin) for word in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"{origin}: {str(error).lower()}") from error


def named_values(arguments: Sequence[Argument]) -> Iterator[tuple[str, Argument]]:
    """The name and value of each `--name=value` and `--name value`."""
    for index, (text, origin) in enumerate(arguments):
        if not text.startswith("--"):
            continue
        name, equals, value = text[2:].partition("=")
        name = name.replace("_", "-")  # kubelet takes either
        if equals:
            yield name, Argument(value, origin)
        elif index + 1 < len(arguments):
            yield name, arguments[index + 1]


def passed_to_kubelet(arguments: Sequence[Argument]) -> list[Argument]:
    """The flags that k3s or RKE2 make of each `--kubelet-arg=name=value` of theirs."""
    flags = []
    for wrapper, (text, origin) in named_values(arguments):
        if wrapper == "kubelet-arg":
            name, _, value = text.partition("=")
            flags.append(Argument(f"--{name.strip().strip('-+')}={value}", origin))
    return flags


def parse_flags(arguments: Sequence[Argument]) -> list[Layer]:
    """One layer for each flag that bears on placement."""
    layers = []
    reserved_memory: list[dict[str, Any]] = []
    for name, (value, origin) in named_values(arguments):
        if value.startswith("--"):
            continue  # the next flag
        if name in _MAPS:
            layers.append(Layer({_MAPS[name]: _pairs(value)}, origin))
        elif name in _VALUES or name in PATH_FLAGS:
            layers.append(Layer({_VALUES.get(name, name): value}, origin))
        elif name == "reserved-memory":
            # `0:memory=1Gi;1:memory=2Gi`. When the flag is repeated, its values add up.
            for part in filter(None, value.split(";")):
                numa_node, _, limits = part.partition(":")
                reserved_memory.append({"numaNode": numa_node.strip(), "limits": _pairs(limits)})
            layers.append(Layer({"reservedMemory": list(reserved_memory)}, origin))
    return layers


def as_flags(config: Mapping[str, Any]) -> list[str]:
    """The reverse of `parse_flags`, for keys whose values are text or maps."""
    names = {key: name for name, key in (_VALUES | _MAPS).items()}
    flags = []
    for key, value in config.items():
        if isinstance(value, dict):
            value = ",".join(f"{name}={str(on).lower()}" for name, on in value.items())
        flags.append(f"--{names[key]}={value}")
    return flags


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {key.strip(): value.strip() for key, _, value in pairs}
