"""Flags that set a kubelet's settings, under kubelet's own names for them."""

from typing import Annotated, Any

import typer
from msgspec.structs import replace

from numafit.cli.options import parsed
from numafit.errors import InputError, Notice
from numafit.kube.quantity import parse_millis
from numafit.kubelet import options
from numafit.kubelet.model import KubeletModel, kubelet_model
from numafit.kubelet.reserved import reserved_cpus
from numafit.kubelet.settings import KubeletSettings, parse_settings
from numafit.machine.cpuset import NO_CPUS, CpuSet
from numafit.observe.node import Node


def _override(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Override kubelet's settings")


Reserved = Annotated[str | None, _override("LIST", "reservedSystemCPUs.")]
ReservedAmount = Annotated[str | None, _override("CPUS", "kubeReserved's cpu, such as 210m.")]
CpuOptions = Annotated[str | None, _override("NAMES", "With commas; empty for none.")]
Policy = Annotated[str | None, _override("POLICY", ", ".join(options.TOPOLOGY_POLICIES))]
Scope = Annotated[str | None, _override("SCOPE", " or ".join(options.TOPOLOGY_SCOPES))]
TopologyOptions = Annotated[str | None, _override("NAMES", "With commas; empty for none.")]
Version = Annotated[str | None, _override("1.N", "By default, the newest that is recorded.")]


def overridden_kubelet(
    node: Node,
    version: str | None,
    reserved: str | None,
    amount: str | None = None,
    cpu_options: str | None = None,
    policy: str | None = None,
    scope: str | None = None,
    topology_options: str | None = None,
) -> tuple[KubeletModel, list[Notice]]:
    """The node's kubelet as the flags change it, and what had to be assumed."""
    own, assumed = node.kubelet.settings, []
    settings = own or KubeletSettings("static")
    if own is None and node.kubelet.cpu_record:
        settings = KubeletSettings(node.kubelet.cpu_record.policy)
        text = "kubelet's settings are unknown, and are taken to be its defaults"
        assumed.append(Notice("kubelet_settings_unknown", text))
    changes = _changes(reserved, amount, cpu_options, policy, scope, topology_options)
    minor = parsed("--kubelet-version", options.parse_version, version) if version else None
    if changes:
        settings = options.with_gates(
            replace(settings, cpu_manager_policy="static", **changes), minor
        )
    if (changes or minor) and (refusal := options.why_refused(node.topology, settings, minor)):
        raise InputError(f"kubelet would not start: {refusal}")
    is_given = reserved is not None or amount is not None
    cpus = reserved_cpus(node.topology, settings) if is_given else node.reserved_cpus
    if cpus is None and is_given:
        raise InputError("kubelet must reserve at least one CPU, and no more than there are")
    if cpus is None and settings.cpu_manager_policy == "static":
        cpus = reserved_cpus(node.topology, replace(settings, reserved_millicpus=1))
        settings = replace(settings, reserved_system_cpus=cpus)
        text = f"the reserved CPUs are unknown, and taken to be {cpus}; see --reserved-cpus"
        assumed.append(Notice("reserved_cpus_unknown", text))
    bound = node.kubelet.may_align_devices
    return kubelet_model(node.topology, settings, cpus or NO_CPUS, minor, bound), assumed


def _changes(
    reserved: str | None,
    amount: str | None,
    cpu_options: str | None,
    policy: str | None,
    scope: str | None,
    topology_options: str | None,
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if amount is not None:
        millicpus = parsed("--kube-reserved-cpu", parse_millis, amount)
        changes |= {"reserved_millicpus": millicpus, "reserved_system_cpus": None}
    if reserved is not None:
        changes["reserved_system_cpus"] = parsed("--reserved-cpus", CpuSet.parse_typed, reserved)
    for field, value, known in (
        ("topology_manager_policy", policy, options.TOPOLOGY_POLICIES),
        ("topology_manager_scope", scope, options.TOPOLOGY_SCOPES),
    ):
        if value not in (None, *known):
            raise InputError(
                f"--{field.replace('_', '-')}: {value!r} is not one of {', '.join(known)}"
            )
        changes |= {field: value} if value else {}
    for field, key, names in (
        ("cpu_manager_options", "cpuManagerPolicyOptions", cpu_options),
        ("topology_manager_options", "topologyManagerPolicyOptions", topology_options),
    ):
        if names is not None:
            pairs = (name.strip().partition("=") for name in names.split(",") if name.strip())
            chosen = {name: value or "true" for name, _, value in pairs}
            changes[field] = getattr(parse_settings({key: chosen}), field)
    return changes
