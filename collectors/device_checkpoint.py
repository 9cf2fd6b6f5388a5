"""The device manager's `kubelet_internal_checkpoint`: healthy devices, and who holds which."""

from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from numafit.errors import InputError
from numafit.kubelet.records import MAX_NUMA_NODES, DeviceNodes

FOLDER = "device-plugins"  # in /var/lib/kubelet, whatever kubelet's --root-dir is
CHECKPOINT = "kubelet_internal_checkpoint"


class _Entry(Struct, rename="pascal"):
    pod_uid: str = field(name="PodUID")
    container_name: str
    resource_name: str
    device_ids: dict[int, list[str]] = field(name="DeviceIDs")  # by NUMA node, -1 for none


class _Data(Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None = None
    registered_devices: dict[str, list[str] | None] | None = None


class _File(Struct, rename="pascal"):
    data: _Data


class Checkpoint(NamedTuple):
    healthy: dict[str, list[str]]  # IDs by resource; the file does not give their NUMA nodes
    assigned: dict[str, dict[str, DeviceNodes]]  # pod UID, then container; ended pods linger


def parse_checkpoint(text: str) -> Checkpoint:
    try:
        data = msgspec.json.decode(text, type=_File).data
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"not a device checkpoint: {error}") from error
    assigned: dict[str, dict[str, DeviceNodes]] = {}
    for entry in data.pod_device_entries or ():
        held = assigned.setdefault(entry.pod_uid, {}).setdefault(entry.container_name, {})
        for node, ids in sorted(entry.device_ids.items()):
            for id in ids:
                key = entry.resource_name, id
                held[key] = held.get(key, ()) + ((node,) if 0 <= node < MAX_NUMA_NODES else ())
    healthy = {name: ids or [] for name, ids in (data.registered_devices or {}).items()}
    return Checkpoint(healthy, assigned)
