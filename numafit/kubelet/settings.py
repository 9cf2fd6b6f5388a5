"""The part of a KubeletConfiguration that decides which CPUs a pod gets."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from numafit.errors import InputError
from numafit.kube.quantity import parse_count, parse_millis
from numafit.machine.cpuset import CpuSet


class KubeletSettings(Struct, frozen=True):
    """Defaults are kubelet's own."""

    cpu_manager_policy: str = "none"
    cpu_manager_options: tuple[str, ...] = ()  # those switched on, sorted
    reserved_system_cpus: CpuSet | None = None
    reserved_millicpus: int = 0  # kubeReserved + systemReserved; used when there is no list
    topology_manager_policy: str = "none"
    topology_manager_scope: str = "container"
    topology_manager_options: tuple[tuple[str, str], ...] = ()  # sorted (name, value)
    memory_manager_policy: str = "None"
    feature_gates: tuple[str, ...] = ()  # those switched on, sorted
    reserved_memory: tuple[tuple[int, str, int], ...] = ()  # sorted (NUMA node, resource, bytes)
    doubts: tuple[str, ...] = ()  # why these may not be the settings that are in force


class _MemoryReservation(Struct, rename="camel"):
    numa_node: int = 0
    limits: dict[str, Any] = {}


def parse_settings(config: Mapping[str, Any]) -> KubeletSettings:
    """Read a KubeletConfiguration document. Keys that do not bear on placement are ignored."""
    reserved = config.get("reservedSystemCPUs")  # YAML reads a bare 0 as a number
    amounts = [_mapping(config, key).get("cpu") for key in ("kubeReserved", "systemReserved")]
    options = _mapping(config, "topologyManagerPolicyOptions")
    return KubeletSettings(
        cpu_manager_policy=_policy(config, "cpuManagerPolicy", "none", "static"),
        cpu_manager_options=_switched_on(config, "cpuManagerPolicyOptions"),
        reserved_system_cpus=None if reserved in (None, "") else CpuSet.parse(str(reserved)),
        reserved_millicpus=sum(parse_millis(amount) for amount in amounts if amount),
        topology_manager_policy=str(config.get("topologyManagerPolicy") or "none"),
        topology_manager_scope=str(config.get("topologyManagerScope") or "container"),
        topology_manager_options=tuple(sorted((str(k), _text(v)) for k, v in options.items())),
        memory_manager_policy=_policy(config, "memoryManagerPolicy", "None", "Static"),
        feature_gates=_switched_on(config, "featureGates"),
        reserved_memory=_reserved_memory(config.get("reservedMemory") or []),
    )


def _policy(config: Mapping[str, Any], key: str, off: str, on: str) -> str:
    """Kubelet does not start with another spelling, so it must not pass for `off`."""
    policy = str(config.get(key) or off)
    if policy not in (off, on):
        raise InputError(f"{key} must be {off} or {on}, not {policy[:60]!r}")
    return policy


def _reserved_memory(entries: object) -> tuple[tuple[int, str, int], ...]:
    try:
        reservations = msgspec.convert(entries, list[_MemoryReservation], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"reservedMemory: {error}") from error
    return tuple(
        sorted(
            (reservation.numa_node, resource, parse_count(amount))
            for reservation in reservations
            for resource, amount in reservation.limits.items()
        )
    )


def _mapping(config: Mapping[str, Any], key: str) -> Mapping[Any, Any]:
    value = config.get(key) or {}
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must be a mapping, not {str(value)[:60]!r}")
    return value


def _text(value: object) -> str:
    """Spell a boolean one way, since Go accepts several."""
    text = str(value)
    return {"t": "true", "true": "true", "f": "false", "false": "false"}.get(text.lower(), text)


def _switched_on(config: Mapping[str, Any], key: str) -> tuple[str, ...]:
    options = _mapping(config, key)
    return tuple(sorted(str(name) for name, on in options.items() if _text(on) in ("true", "1")))
