"""GPUs, NICs and NVMe drives, with the NUMA node that each hangs on."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from numafit.collectors.host import Host
from numafit.observe.node import BlockIo, Device

_PCI = "/sys/bus/pci/devices"
_KINDS = {"03": "gpu", "12": "gpu", "02": "nic", "0108": "nvme"}  # by PCI class
_SYSFS_CLASSES = {"nic": "net", "nvme": "block", "gpu": "drm"}
_ADDRESS = re.compile(r"/([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])(?=/)")
_WORKED_BYTES = 1 << 20


def read_devices(host: Host) -> tuple[Device, ...]:
    children = {kind: _children(host, name) for kind, name in _SYSFS_CLASSES.items()}
    devices = []
    for address in _pci_addresses(host):
        folder = host.resolve(f"{_PCI}/{address}")
        kind = device_kind(host.read(f"{folder}/class") or "")
        if kind is None:
            continue
        own = children[kind].get(address, {})
        node, driver = host.number(f"{folder}/numa_node"), host.link(f"{folder}/driver")
        devices.append(
            Device(
                kind=kind,
                name=min(own, default=address),
                pci_address=address,
                numa_node=node if node is not None and node >= 0 else None,
                driver=driver and driver.rpartition("/")[2],
                files=_files(host, kind, folder, own),
            )
        )
    return tuple(devices)


def device_kind(pci_class: str) -> str | None:
    code = pci_class.removeprefix("0x")
    return _KINDS.get(code[:2]) or _KINDS.get(code[:4])


def usual_name(name: str) -> str:
    """With NVMe multipath, nvme0c1n1 is one hidden path to the disk nvme0n1."""
    return re.sub(r"^(nvme[0-9]+)c[0-9]+", r"\1", name)


def block_device_name(host: Host, number: str) -> str:
    path = host.link(f"/sys/dev/block/{number}")
    return path.rpartition("/")[2] if path else number


def devices_worked(
    devices: tuple[Device, ...], block_io: tuple[BlockIo, ...], held_open: frozenset[str]
) -> tuple[str, ...]:
    """`block_io` still names its devices by major:minor."""
    busy = {io.device for io in block_io if io.read_bytes + io.written_bytes >= _WORKED_BYTES}
    used = held_open | busy
    return tuple(device.name for device in devices if not used.isdisjoint(device.files))


def hotplug_monitor(host: Host) -> Any:
    """On a live host, a pyudev monitor that becomes readable as CPUs and devices come and go."""
    if not host.is_live or (udev := _udev()) is None:
        return None
    import pyudev

    try:
        monitor = pyudev.Monitor.from_netlink(udev, source="kernel")
        for subsystem in ("cpu", "pci"):
            monitor.filter_by(subsystem)
        monitor.start()
    except OSError:
        return None
    return monitor


@cache
def _udev() -> Any:
    import pyudev

    try:
        return pyudev.Context()
    except (ImportError, OSError):  # no libudev
        return None


def _pci_addresses(host: Host) -> list[str]:
    if host.is_live and (udev := _udev()):
        return sorted(device.sys_name for device in udev.list_devices(subsystem="pci"))
    return host.names(_PCI)


def _children(host: Host, kind: str) -> dict[str, dict[str, str]]:
    """The folders of a device class by name, under the PCI function that each is nearest to."""
    children: dict[str, dict[str, str]] = defaultdict(dict)
    for name in host.names(f"/sys/class/{kind}"):
        folder = host.link(f"/sys/class/{kind}/{name}") or ""
        if addresses := _ADDRESS.findall(folder):
            children[addresses[-1]][usual_name(name)] = folder
    return children


def _files(host: Host, kind: str, folder: str, children: dict[str, str]) -> tuple[str, ...]:
    files = []
    if kind == "nvme":
        disks = (host.resolve(f"/sys/class/block/{name}") for name in children)
        files += [number.strip() for disk in disks if (number := host.read(f"{disk}/dev"))]
        files += [f"/dev/{name}" for name in children]
    if kind == "gpu":
        files += [f"/dev/dri/{name}" for name in children if "-" not in name]
        facts = host.read(f"/proc/driver/nvidia/gpus/{folder.rpartition('/')[2]}/information")
        files += [f"/dev/nvidia{n}" for n in re.findall(r"Device Minor:\s*([0-9]+)", facts or "")]
    if group := host.link(f"{folder}/iommu_group"):
        files.append(f"/dev/vfio/{group.rpartition('/')[2]}")  # how DPDK and SPDK hold it
    return tuple(files)
